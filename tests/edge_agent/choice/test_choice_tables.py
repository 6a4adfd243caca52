import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_agent.intake.files import Source
from edge_agent.intake.formats import read_table
from edge_agent.intake.settings import DataSettings
from edge_agent.tasks.choice import TASK
from edge_agent.tasks.choice.formulas import Columns
from edge_agent.tasks.choice.settings import ChoiceData
from fleet_core.errors import InputError
from fleet_core.settings import load_settings

WIDE = """id,job,has_car,time_bus,time_car,fare,picked
7,nurse,1,30,20,2.5,car
7,nurse,1,25,22,2.5,bus
8,clerk,0,40,,3,bus
"""
LONG = """id,trip,mode,job,time,fare,picked
7,1,car,nurse,20,,yes
7,2,bus,nurse,25,2.5,yes
7,1,bus,nurse,30,2.5,no
7,2,car,nurse,22,,no
8,1,bus,clerk,40,3,yes
"""
BOTH = ("person=id", "choice=picked", "alternatives=bus,car", 'attributes.cost={bus="fare"}', "traits=job")
AS_WIDE = (*BOTH, "attributes.time=time_{}", 'available={car="has_car"}')
AS_LONG = (*BOTH, "attributes.time=time", "alternative=mode", "situation=trip")


@pytest.fixture
def read(tmp_path):
    def read(text, *overrides):
        (tmp_path / "t.csv").write_text(text)
        return TASK.read(load_settings(ChoiceData, None, [f"paths={tmp_path / 't.csv'}", *overrides]))

    return read


RANKS = "id,trip,mode,job,time,fare,picked\n7,1,1,a,9,2,2\n7,1,2,a,8,2,1\n7,1,3,a,7,2,3\n"
NAMED_PICKS = LONG.replace("20,,yes", "20,,car").replace("30,2.5,no", "30,2.5,car").replace(",no", ",bus")


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        (WIDE, AS_WIDE),
        (WIDE.replace(",", ";").replace(".", ",").upper(), AS_WIDE),
        (WIDE, AS_WIDE[:-1]),  # a blank alternative was not on offer
        (WIDE.replace(",car\n", ",2.0\n").replace(",bus\n", ",1\n"), (*AS_WIDE, "codes=1,2")),
        (WIDE.replace("2.5", "$2.50").replace(",3,", ",$3.00,"), AS_WIDE),
        (
            WIDE.replace(",", ";")
            .replace("2.5", "2,50\u00a0€")
            .replace(";1;", ";WAHR;")
            .replace(";0;", ";FALSCH;"),
            AS_WIDE,
        ),
        (WIDE.replace("time_", "time."), (*AS_WIDE, "attributes.time=time.{} * 1.0")),
        (WIDE.replace("40,,", "40,99999,"), AS_WIDE),  # where it is unavailable, the cell does not matter
        (WIDE.replace("40,,", "40,-1,"), (*AS_WIDE[:-1], 'missing=["-1"]')),
        (LONG, AS_LONG),
        (LONG.replace(",yes", ",X").replace(",no", ","), AS_LONG),
        (LONG.replace(",yes", ",1").replace(",no", ",2"), (*AS_LONG, "choice=picked == 1")),
        (
            NAMED_PICKS.replace(",yes", ",bus").replace("bus", "0").replace("car", "1"),
            (*AS_LONG, "codes=0,1"),
        ),
        (NAMED_PICKS.replace(",yes", ",bus"), AS_LONG),
    ],
)
def test_every_form_of_a_table_gives_the_same_choices(read, text, settings):
    people = read(text, *settings).people
    assert list(people) == ["7", "8"]
    assert people["7"].attributes.tolist() == [[[2.5, 30], [0, 20]], [[2.5, 25], [0, 22]]]
    assert people["7"].chosen.tolist() == [1, 0]
    assert people["8"].alternative.tolist() == [[0, -1]]
    assert people["8"].traits.tolist() == [["clerk"]]
    assert (people["7"].tested, people["8"].tested) == (1, 0)


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (
            WIDE.replace("3,bus", "3,car"),
            AS_WIDE,
            r"line 4: car was chosen but is unavailable \(has_car is 0",
        ),
        (WIDE.replace("fare", "fair"), AS_WIDE, "data.attributes.cost asks for a column 'fare'.*mean 'fair'"),
        (WIDE.replace("2.5,bus", "2.5,tram"), AS_WIDE, "line 3: picked is 'tram', which is none of"),
        (WIDE.replace("30,20", "30,"), AS_WIDE, "line 2: car is available, but its time"),
        (WIDE.replace("25,22", "25,soon"), AS_WIDE, "line 3, column 5.*not a number"),
        (WIDE.replace("8,clerk", ",clerk"), AS_WIDE, "line 4: id is blank"),
        (WIDE, (*AS_WIDE, 'attributes.cost={buss="fare"}'), "names 'buss'.*mean 'bus'"),
        (WIDE, (*AS_WIDE, "scale.tme=10"), "data.scale names 'tme'"),
        (WIDE, (*AS_WIDE, "keep=fare > 9"), "leaves no rows"),
        (WIDE, (*AS_WIDE, "keep=time_car > 9"), "line 4: a cell is blank that data.keep needs"),
        (WIDE, (*AS_WIDE, "keep=__import__('os').getpid()"), "neither a column nor a formula"),
        (WIDE.replace("clerk,0", "clerk,2"), AS_WIDE, "line 4: has_car is 2, which could mean yes or no"),
        (WIDE.replace("25,22", "25,99999"), AS_WIDE, "line 3: time_car is 99999, which looks like a code"),
        (
            WIDE.replace("25,22", "-1,22"),
            (*AS_WIDE, "attributes.time=time_{} / 60"),
            "line 3: time_bus is -1",
        ),
        (WIDE.replace("2.5", "$2.5").replace(",3,", ",£3,"), AS_WIDE, "is not a number"),
        (RANKS, (*AS_LONG, "alternatives=bus,car,bike", "codes=1,2,3"), "If it holds ranks"),
        (WIDE, (), "Say which hold what"),
        (LONG.replace("22,,no", "22,,yes"), AS_LONG, "line 3 .*has 2 chosen rows"),
        (LONG.replace("3,yes", "3,no"), AS_LONG, "line 6: its choice has 0 chosen rows"),
        (LONG.replace("1,car,nurse", "1,car,clerk"), AS_LONG, "a trait differs"),
    ],
)
def test_bad_input_is_refused_by_place(read, text, settings, message):
    with pytest.raises(InputError, match=message):
        read(text, *settings)


def test_an_unseen_category_is_named_and_its_choices_are_kept(read):
    dataset = read(WIDE, *AS_WIDE, 'categories.job=["Nurse", "student"]')
    assert any("job has the unseen category 'clerk' in 1 of" in note for note in dataset.notes)
    marks = [dataset.public.layout.batch(own)["traits"].tolist() for own in dataset.people.values()]
    assert marks == [[[1, 0], [1, 0]], [[0, 0]]]


def test_a_value_that_looks_like_a_code_can_be_declared_true(read):
    people = read(WIDE.replace("25,22", "25,999"), *AS_WIDE, 'missing=[""]').people
    assert people["7"].attributes[1, 1].tolist() == [0, 999]


@pytest.mark.parametrize("split", ["last", "validation"])
def test_held_out_choices_do_not_shape_the_model(read, split):
    more = "7,nurse,1,31,21,2.5,car\n7,{},1,{},20,2.5,car\n"
    plain, odd = (
        read(WIDE + more.format(*cells), *AS_WIDE, f"test={split}").public.layout
        for cells in (("nurse", 30), ("pilot", 3000))
    )
    assert plain == odd


def test_a_person_who_left_a_trait_blank_still_takes_part(read):
    model = read(WIDE, *AS_WIDE).public.layout
    own = read(WIDE.replace("nurse", "").replace("clerk", ""), *AS_WIDE)
    assert model.batch(own.people["8"])["traits"].tolist() == [[0, 0]]
    assert "job is blank throughout, so it counts as unknown." in own.notes


def test_a_choice_may_offer_one_alternative_twice(read):
    dataset = read(LONG + "7,1,bus,nurse,45,1,no\n", *AS_LONG)
    assert dataset.people["7"].alternative.tolist() == [[0, 0, 1], [0, 1, -1]]
    assert dataset.people["7"].chosen.tolist() == [2, 0]
    assert dataset.public.layout.slots == 3


def test_a_live_job_takes_nothing_from_records():
    with pytest.raises(InputError, match=r"'data.scale.cost', 'data.scale.time', 'data.categories.job'"):
        TASK.model_options(load_settings(ChoiceData, None, AS_WIDE), None)


def test_power_saving_keeps_only_the_essentials(read):
    saving = read(WIDE, *AS_WIDE, "essential=time", "power_saving=true").public.layout
    assert ([one.name for one in saving.attributes], saving.traits) == (["time"], ())
    assert (
        saving.batch(read(WIDE, *AS_WIDE).people["8"])["attributes"][0, 0] * saving.attributes[0].scale == 40
    )


def columns_of(text):
    return Columns(read_table(Source("t.csv", "t", text.encode()), DataSettings()), DataSettings())


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("a * (b == 0)", [2, 0, np.nan]),
        ("a - b", [2, 2, np.nan]),
        ("a > 4 or b > 0", [0, 1, 1]),
        ("a > 4 and b > 0", [0, 0, np.nan]),
        ("not b in (0, 1)", [0, 0, 1]),
        ("kind == 'Work'", [1, 0, 1]),
        ("max(`a_b`, 8.5) ** 2", [81, 72.25, 72.25]),
    ],
)
def test_formulas(formula, expected):
    columns = columns_of("a,b,a_b,kind\n2,0,9,work\n3,1,8,shop\n5,,7,WORK\n")
    np.testing.assert_array_equal(columns.evaluate(formula, "data.keep"), expected)


def test_formulas_take_names_that_are_not_one_word():
    columns = columns_of("class,t_park-ride,cost (CHF),kind\n1,30,4,class\n2,60,5,x\n")
    formula = "(class == 2) + t_park-ride / 30 + cost (CHF) + 10 * (kind == 'class')"
    assert columns.evaluate(formula, "data.keep").tolist() == [15, 8]


@given(
    st.lists(
        st.sampled_from([*"ab()[],`'-*.09 ", "**", " in ", "==", "log", " and ", "{", "\0", "1e999"]),
        max_size=9,
    )
)
def test_any_formula_gives_numbers_or_a_message(pieces):
    try:
        assert columns_of("a,b\n2,0\n").evaluate("".join(pieces), "data.keep").shape == (1,)
    except InputError as error:
        assert "data.keep" in str(error)


def test_swissmetro_is_recognized_in_any_format_with_the_papers_sample(real_data, tmp_path):
    source = real_data / "swissmetro" / "swissmetro.dat"
    people = TASK.read(ChoiceData(paths=(str(source),))).people
    assert (len(people), {(len(own), own.tested) for own in people.values()}) == (1004, {(9, 1)})
    assert people["1"].attributes[0].tolist() == [[112, 48, 120], [63, 52, 20], [117, 65, 0]]
    head = pd.read_csv(source, sep="\t", nrows=9)
    head.to_excel(tmp_path / "a.xlsx", index=False)
    head.astype(float).rename(columns=str.lower).to_csv(tmp_path / "b.csv", sep=";", decimal=",")
    for name in ("a.xlsx", "b.csv"):
        again = TASK.read(ChoiceData(paths=(str(tmp_path / name),))).people["1"]
        for part in ("attributes", "traits", "chosen"):
            assert getattr(again, part).tolist() == getattr(people["1"], part).tolist()
    for broken, message in (
        (head.drop(columns="CAR_CO"), "'CAR_CO'"),
        (head.assign(CAR_AV=0, CHOICE=3), "unavailable"),
    ):
        broken.to_csv(tmp_path / "c.csv", index=False)
        with pytest.raises(InputError, match=message):
            TASK.read(ChoiceData(paths=(str(tmp_path / "c.csv"),)))
