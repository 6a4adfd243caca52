// What the screens show of the store and of the model, kept current across tabs.

import { useEffect, useState } from "preact/hooks";
import { appraise } from "../model/model";
import { type Ranked, rank } from "../model/ranking";
import { lifetimeEpsilon } from "../privacy/policy";
import type { Plan } from "../service";
import * as store from "../store";
import { counted } from "./words";

const MODEL_MS = 4000; // on a first visit the model may still be on its way

export interface Held {
  settings?: store.Settings;
  trip?: store.Trip;
  choices: number;
  epsilon: number;
  uploads: number;
  basis: string; // changes whenever a ranking might
}

export async function readHeld(): Promise<Held> {
  const reads = [
    store.read("settings"),
    store.read("trip"),
    store.read("ledger"),
    store.read("model"),
  ] as const;
  const [settings, trip, ledger, model, choices] = await Promise.all([...reads, store.choices()]);
  const basis = JSON.stringify([settings?.learn, model?.served.job, model?.served.version, choices]);
  const spent = { epsilon: lifetimeEpsilon(ledger?.accounts ?? {}), uploads: ledger?.uploads ?? 0 };
  return { settings, trip, choices: choices.length, basis, ...spent };
}

/** Null until the plan's options have an order. `basis` says what that order rests on. */
export function useRanking(plan: Plan | null, held: Held): { ranking: Ranked[] | null; basis: string } {
  const [done, setDone] = useState<{ plan: Plan; ranking: Ranked[]; basis: string } | null>(null);
  useEffect(() => {
    if (!plan) return;
    let wanted = true;
    const personal = Boolean(held.settings?.learn && held.choices);
    const basis = personal
      ? `Ranked from your ${counted(held.choices, "choice")}`
      : "Ranked for a typical traveller";
    const plainly = () =>
      wanted && setDone({ plan, ranking: rank(plan.options, null), basis: "Earliest arrival first" });
    const timer = setTimeout(plainly, MODEL_MS);
    appraise(plan.options, personal)
      .then((appraisal) =>
        appraisal && wanted ? setDone({ plan, ranking: rank(plan.options, appraisal), basis }) : plainly(),
      )
      .catch(plainly)
      .finally(() => clearTimeout(timer));
    return () => void (wanted = false);
  }, [plan, held.basis]);
  return done && done.plan === plan ? done : { ranking: null, basis: "" };
}
