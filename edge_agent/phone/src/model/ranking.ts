// Puts options in order, and says in words what put each where it is.

import type { Option } from "../service";
import type { Appraisal } from "./engine";

export interface Ranked {
  index: number; // among the plan's options
  pros: string[];
  con: string | null;
  raised: boolean; // by the traveller's own choices, above where the shared model puts it
}

const WORTH_SAYING = 0.1; // in utility: about a tenth on the odds

// For each attribute: the least of all, less than the mean, more than the mean.
const WORDS: Record<string, string[]> = {
  time: ["fastest", "quicker than average", "takes longer"],
  cost: ["lowest cost", "cheaper than average", "costs more"],
  waiting: ["least waiting", "little waiting", "more waiting"],
  transfers: ["no changes", "few changes", "more changes"],
  walking: ["least walking", "little walking", "more walking"],
  congestion: ["adds no traffic", "adds little traffic", "adds to traffic"],
};
const LIKED: Record<string, string> = {
  walk: "you like walking",
  bike: "you like cycling",
  car: "you like driving",
  transit: "you like public transport",
};

const descending = (scores: number[]) => scores.map((_, at) => at).sort((a, b) => scores[b] - scores[a]);

/** With no appraisal, the earliest arrival comes first. */
export function rank(options: Option[], appraisal: Appraisal | null): Ranked[] {
  const plain = (index: number) => ({ index, pros: [], con: null, raised: false });
  if (!appraisal) return descending(options.map((option) => -Date.parse(option.arrive))).map(plain);
  const shared = descending(appraisal.sharedUtility);
  const ranked = descending(appraisal.utility).map((index, place) => {
    const reasons = reasonsFor(index, options[index].mode, appraisal).sort((a, b) => b.effect - a.effect);
    const pros = reasons.filter(({ effect }) => effect > WORTH_SAYING).map(({ words }) => words);
    const con = reasons.findLast(({ effect }) => effect < -WORTH_SAYING)?.words ?? null;
    return { index, pros: pros.slice(0, 2), con, raised: place < shared.indexOf(index) };
  });
  return [...ranked, ...[...options.keys()].slice(ranked.length).map(plain)];
}

function reasonsFor(index: number, mode: string, { attributes, liking }: Appraisal) {
  const reasons = attributes.map(({ name, values, effects }) => {
    const [least, less, more] = WORDS[name] ?? [`least ${name}`, `less ${name}`, `more ${name}`];
    const [value, mean] = [values[index], values.reduce((sum, one) => sum + one) / values.length];
    const isLeast = least.split(" ").includes("no") ? value === 0 : value === Math.min(...values);
    const words = isLeast ? least : value < mean ? less : more;
    const unusual = value > mean === effects[index] > 0; // the traveller likes more of it
    return {
      words: unusual && value > mean ? `${words}, as you tend to choose` : words,
      effect: effects[index],
      unusual,
    };
  });
  const told = reasons.filter(({ unusual, effect }) => !unusual || effect > 0);
  return liking[index] > 0 ? [...told, { words: LIKED[mode], effect: liking[index] }] : told;
}
