// The traveller's limits, which no job can loosen, and their ledger's arithmetic (edge_agent/privacy).

import type { Job, Privacy } from "../protocol/messages";
import { budgetOf, epsilonFor } from "./accountant";

export interface Policy {
  leastCohort: number;
  lifetimeEpsilon: number;
}

/** The rho that has been spent, by job. */
export type Accounts = Record<string, number>;

/** Pays for one release, durably, or throws Overdrawn. */
export type Charge = (jobId: number, privacy: Privacy, rho: number) => Promise<void>;

/** The release was not paid for and must not be sent. */
export class Overdrawn extends Error {}

export const DELTA = 1e-5;
const HOSTILE_SHARE = 0.1; // of a cohort, who may withhold their noise: phones belong to strangers

export const cohortObjection = (least: number) => `the device's policy wants cohorts of ${least} or more`;

/** Why the phone will not join the job, in words for the operator. */
export function objection(policy: Policy, { task, privacy }: Job): string | null {
  const budget = budgetOf(privacy);
  if (task !== "choice") return "the device's policy does not allow this task";
  if (privacy.mode !== "private") return "phones join private jobs only; set privacy.mode to private";
  if (!(privacy.hostile_share >= HOSTILE_SHARE))
    return `the device's policy wants privacy.hostile_share of ${HOSTILE_SHARE} or more`;
  if (!(budget <= policy.lifetimeEpsilon))
    return (
      `the job asks for epsilon ${budget === Infinity ? "inf" : budget}, but the device's policy allows ` +
      `${policy.lifetimeEpsilon} in its lifetime; lower privacy.epsilon`
    );
  if (privacy.unit !== "device")
    return "the device's policy protects the whole device; set privacy.unit to device";
  return null;
}

export function lifetimeEpsilon(accounts: Accounts): number {
  return epsilonFor(
    Object.values(accounts).reduce((sum, rho) => sum + rho, 0),
    DELTA,
  );
}

/** The accounts after one more release, if both the job's budget and the traveller's allow it. */
export function charged(
  accounts: Accounts,
  policy: Policy,
  job: string,
  privacy: Privacy,
  rho: number,
): Accounts {
  const after = { ...accounts, [job]: (accounts[job] ?? 0) + rho };
  // Written so that NaN is refused as well.
  if (!(epsilonFor(after[job], privacy.delta) <= budgetOf(privacy)))
    throw new Overdrawn("the job's privacy budget is spent");
  if (!(lifetimeEpsilon(after) <= policy.lifetimeEpsilon))
    throw new Overdrawn("the device's lifetime privacy budget is spent");
  return after;
}
