"""Who would give up their car? A bus company and a toll road each know two things, and the city has asked."""

import numpy as np

from edge_agent.vertical.rows import read_rows
from edge_agent.vertical.task import Case, Holding, VerticalTask


class Columns:
    def __init__(self, people):
        self.people = people

    def inputs(self, cases):
        return {"columns": np.nan_to_num(np.stack([self.people[case.person] for case in cases]))}


class Answers:
    def __init__(self, people):
        answers = {person: row[0] for person, row in people.items() if row[0] in (0, 1)}
        self.cases, self.labels = [Case(person) for person in answers], np.array(list(answers.values()))

    def ports(self, rows, totals, epoch):
        return {"label": self.labels[rows]}


class CarFree(VerticalTask):
    name = "car-free"
    headline = "accuracy"
    model = "model.py:build"

    def records(self, settings, plan):
        rows = read_rows(settings, plan)
        return Holding(Columns(rows.people), notes=rows.notes)

    def labels(self, settings, plan):
        rows = read_rows(settings, plan)
        return Holding(Answers(rows.people), notes=rows.notes)
