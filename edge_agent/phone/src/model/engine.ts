// Runs the artifact's graphs with onnxruntime-web. All the learning is inside the step graph; this fills its
// arrays as edge_agent/tasks/choice does.

import { InferenceSession, Tensor } from "onnxruntime-web/wasm";
import { type Choice, type Figures, type Layout, arraysOf, attributesOf } from "./layout";

const VOTE_SPAN = 0.05; // the relative change in error that counts as a full vote

/** Why each option stands where it does. Every list has one entry an option. */
export interface Appraisal {
  utility: number[]; // to this traveller
  sharedUtility: number[]; // to travellers in general
  liking: number[]; // what the traveller's own choices add for the option's mode
  attributes: { name: string; values: number[]; effects: number[] }[]; // effects: against the options' mean
}

type Row = Choice & { values?: number[][] };

export class Engine {
  private constructor(
    private readonly layout: Layout,
    private readonly stepGraph: InferenceSession,
    private readonly inferGraph: InferenceSession,
  ) {}

  static async open(layout: Layout, step: Uint8Array, infer: Uint8Array): Promise<Engine> {
    const options = { logSeverityLevel: 4, freeDimensionOverrides: { proximal_terms: 0 } } as const;
    const stepGraph = await InferenceSession.create(step, options);
    return new Engine(layout, stepGraph, await InferenceSession.create(infer, options));
  }

  /** The way this traveller would move the shared weights. */
  async update(base: Float32Array, choices: Choice[]): Promise<Float32Array> {
    const moved = await this.steps(base, choices, 0, 1);
    return base.map((weight, at) => moved[at] - weight);
  }

  /** The candidate's gain over the model in service, from -1 to 1. */
  async vote(candidate: Float32Array, served: Float32Array, choices: Choice[]): Promise<number> {
    const usable = this.usable(choices);
    if (!usable.length) return 0;
    const gain = 1 - (await this.error(candidate, usable)) / (await this.error(served, usable));
    return Math.min(Math.max(gain / VOTE_SPAN, -1), 1) || 0;
  }

  /** Fits the traveller's own tastes afresh, then asks the model what each attribute is worth to them. */
  async appraise(served: Float32Array, choices: Choice[], offered: Figures[]): Promise<Appraisal> {
    const options = offered.slice(0, this.layout.slots);
    const values = attributesOf(this.layout, options);
    const means = values[0].map((_, k) => values.reduce((sum, row) => sum + row[k], 0) / values.length);
    const variants = [
      values,
      values.map(() => means),
      ...means.map((mean, k) => values.map((row) => row.with(k, mean))),
    ].map((variant) => ({ options, chosen: -1, values: variant }));
    const personal = await this.steps(served, choices, 1, this.layout.personalSteps);
    const [utility, ofMode, ...without] = await this.utilities(personal, variants);
    const [sharedUtility, sharedOfMode] = await this.utilities(this.padded(served), variants.slice(0, 2));
    const added = ofMode.map((value, at) => value - sharedOfMode[at]);
    const usual = added.reduce((sum, value) => sum + value) / added.length;
    const attributes = this.layout.attributes.map(({ name }, k) => ({
      name,
      values: values.map((row) => row[k]),
      effects: utility.map((value, at) => value - without[k][at]),
    }));
    return { utility, sharedUtility, liking: added.map((value) => value - usual), attributes };
  }

  /** Full weights after `count` steps from personal weights of zero. Unmoved if that gives nothing finite. */
  private async steps(shared: Float32Array, choices: Choice[], personal: number, count: number) {
    const [start, rows] = [this.padded(shared), this.usable(choices)];
    if (!rows.length) return start;
    const feeds = {
      ...this.feeds(rows, [1, rows.length], personal),
      learning_rate: new Tensor("float32", [1], []),
      step_numbers: new Tensor("float64", [1], [1]),
      anchor: new Tensor("float32", shared),
      proximal: new Tensor("float32", new Float32Array(), [0]),
    };
    let weights = start;
    for (let step = 0; step < count; step++) weights = await run(this.stepGraph, feeds, weights);
    return weights.every(Number.isFinite) ? weights : start;
  }

  private async error(shared: Float32Array, choices: Choice[]): Promise<number> {
    const surprises = (await this.utilities(this.padded(shared), choices)).map((row, at) => {
      const top = Math.max(...row);
      return (
        top + Math.log(row.reduce((sum, value) => sum + Math.exp(value - top), 0)) - row[choices[at].chosen]
      );
    });
    return surprises.reduce((sum, value) => sum + value) / surprises.length;
  }

  private async utilities(weights: Float32Array, rows: Row[]): Promise<number[][]> {
    const [all, slots] = [
      await run(this.inferGraph, this.feeds(rows, [rows.length], 0), weights),
      this.layout.slots,
    ];
    return rows.map(({ options }, at) => [
      ...all.subarray(at * slots, at * slots + Math.min(options.length, slots)),
    ]);
  }

  private feeds(rows: Row[], lead: number[], personal: number): Record<string, Tensor> {
    const { slots, attributes, alternatives } = this.layout;
    const arrays = arraysOf(this.layout, rows);
    return {
      "batch.attributes": new Tensor("float32", arrays.attributes, [...lead, slots, attributes.length]),
      "batch.alternative": new Tensor("float32", arrays.alternative, [...lead, slots, alternatives.length]),
      "batch.chosen": new Tensor("float32", arrays.chosen, [...lead, slots]),
      "batch.personal": new Tensor("float32", new Float32Array(rows.length).fill(personal), lead),
    };
  }

  private usable(choices: Choice[]): Choice[] {
    const { slots, alternatives } = this.layout;
    return choices.filter(
      ({ options, chosen }) => chosen < slots && alternatives.includes(options[chosen].mode),
    );
  }

  private padded(shared: Float32Array): Float32Array {
    const weights = new Float32Array(this.layout.size);
    weights.set(shared);
    return weights;
  }
}

async function run(graph: InferenceSession, feeds: Record<string, Tensor>, weights: Float32Array) {
  const all: Record<string, Tensor> = { ...feeds, weights: new Tensor("float32", weights) };
  const outputs = await graph.run(Object.fromEntries(graph.inputNames.map((name) => [name, all[name]])));
  return outputs[graph.outputNames[0]].data as Float32Array;
}
