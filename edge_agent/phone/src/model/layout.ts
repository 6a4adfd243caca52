// How trip options become the arrays of a choice model (edge_agent/tasks/choice/trips.py).

/** An option's mode and figures. It holds no place, line or time of day. */
export type Figures = { mode: string } & Record<string, number | string>;
export type Choice = { options: Figures[]; chosen: number };

export interface Layout {
  slots: number;
  alternatives: string[];
  attributes: { name: string; scale: number; fields: string[] }[];
  shared: number;
  size: number;
  personalSteps: number;
}

export function figuresOf(option: { mode: string }): Figures {
  const numbers = Object.entries(option as object).filter(([, value]) => typeof value === "number");
  return { ...Object.fromEntries(numbers), mode: option.mode };
}

/** Null unless the manifest is that of a model for trips. */
export function readLayout(manifestJson: Uint8Array): Layout | null {
  const { settings, spans, optimizer } = JSON.parse(new TextDecoder().decode(manifestJson));
  const layout = JSON.parse(settings.layout ?? "{}");
  if (layout.preset !== "trips" || layout.format !== 1 || layout.traits?.length || optimizer !== "sgd")
    return null;
  const count = (some: { shape: number[] }[]) =>
    some.reduce((sum, { shape }) => sum + shape.reduce((product, side) => product * side, 1), 0);
  const shared = count(spans.filter((span: { shared: boolean }) => span.shared));
  return { ...layout, shared, size: count(spans), personalSteps: settings.personal_steps };
}

/** (options, attributes), scaled. */
export const attributesOf = (layout: Layout, options: Figures[]): number[][] =>
  options.map((option) =>
    layout.attributes.map(
      ({ fields, scale }) => fields.reduce((sum, field) => sum + Number(option[field] ?? 0), 0) / scale,
    ),
  );

/** One example a row. `values` takes the place of the options' own attributes. */
export function arraysOf(layout: Layout, rows: (Choice & { values?: number[][] })[]) {
  const [slots, width, modes] = [layout.slots, layout.attributes.length, layout.alternatives.length];
  const attributes = new Float32Array(rows.length * slots * width);
  const alternative = new Float32Array(rows.length * slots * modes);
  const chosen = new Float32Array(rows.length * slots);
  rows.forEach((row, number) => {
    const values = row.values ?? attributesOf(layout, row.options);
    row.options.slice(0, slots).forEach(({ mode }, slot) => {
      const [at, kind] = [number * slots + slot, layout.alternatives.indexOf(mode)];
      if (kind < 0) return;
      attributes.set(values[slot], at * width);
      alternative[at * modes + kind] = 1;
      chosen[at] = Number(slot === row.chosen);
    });
  });
  return { attributes, alternative, chosen };
}
