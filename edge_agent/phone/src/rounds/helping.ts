// Keeps the phone in the fleet's rounds for as long as the traveller, the battery and the network allow.

import { openModel, refreshModel } from "../model/model";
import { type Charge, Overdrawn } from "../privacy/policy";
import type { Offer } from "../protocol/messages";
import { Refusal, service } from "../service";
import * as store from "../store";
import { Device, Unfit } from "./device";
import { type Hindrance, hindrance } from "./gate";
import { join, ledgerFor } from "./membership";
import type { Learner } from "./participant";

export type Activity =
  | { state: "off" | "other-tab" | "connecting" | "no-job" | "ready" | "in-round" | "finished" | Hindrance }
  | { state: "declined" | "refused" | "code"; reason: string };

const LEAST_COHORT = 3;
const LOOK_MS = 500;
const FIRST_RETRY_MS = 2000;
const LAST_RETRY_MS = 300_000;
const WORK_MS = 300; // work is padded to a multiple of this, so that its time does not count the choices

const sleep = (ms: number) => new Promise((wake) => setTimeout(wake, ms));

export class Helping {
  vouched = false; // for the battery and the network, where the browser tells neither

  constructor(
    private readonly settings: () => store.Settings | undefined,
    private readonly show: (activity: Activity) => void,
  ) {}

  /** Never returns. Of several tabs, one at a time holds the lock and speaks for the phone. */
  async run(): Promise<void> {
    let [retryAt, waitMs, tried] = [0, FIRST_RETRY_MS, ""];
    for (; ; await sleep(LOOK_MS)) {
      const [pause, terms] = [await this.pause(), this.terms()];
      if (pause) this.show(pause);
      if (pause || (terms === tried && performance.now() < retryAt)) continue;
      await navigator.locks.request("wayside rounds", { ifAvailable: true }, async (lock) => {
        if (!lock) return this.show({ state: "other-tab" });
        const began = performance.now();
        await this.attend(terms).catch((error) => this.show(refusal(error)));
        const wentWell = terms !== tried || performance.now() - began > 60_000 || (await this.pause());
        waitMs = wentWell ? FIRST_RETRY_MS : Math.min(2 * waitMs, LAST_RETRY_MS);
        [tried, retryAt] = [terms, performance.now() + waitMs * (0.5 + Math.random())];
      });
    }
  }

  private async pause(): Promise<Activity | null> {
    const settings = this.settings();
    const state = settings?.help ? await hindrance(settings, this.vouched) : "off";
    return state && { state };
  }

  /** What a connection is made under. When it changes, the phone connects anew. */
  private terms(): string {
    const settings = this.settings();
    return JSON.stringify([settings?.help, settings?.lifetimeEpsilon, settings?.code]);
  }

  private async attend(terms: string): Promise<void> {
    const { code, lifetimeEpsilon } = this.settings()!;
    const [identity, { Connection }] = await Promise.all([join(code), import("./connection")]);
    const policy = { leastCohort: LEAST_COHORT, lifetimeEpsilon };
    let [open, over, serving] = [true, false, ""];
    const charge: Charge = async (...release) => {
      if (terms !== this.terms()) throw new Overdrawn("the traveller has changed what the phone may do");
      await ledgerFor(identity, policy)(...release);
    };
    const around = { policy, charge, gate: () => open, wake: () => connection.step() };
    const device = new Device(load, around);
    const connection = new Connection(identity, device);
    const ended = connection.over.finally(() => (over = true));
    for (; !over; await Promise.race([sleep(LOOK_MS), ended])) {
      const jobs = [...device.participants.values()];
      open = !(await this.pause());
      // A sum that has begun is seen through, unless the traveller has said otherwise.
      if (terms !== this.terms() || (!open && !jobs.some((job) => job.seated))) connection.close();
      const versions = jobs.map((job) => job.served?.number).join();
      if (versions !== serving) void refreshModel();
      serving = versions;
      this.show(activityOf(device));
    }
    this.show({ state: "connecting" });
  }
}

async function load(offer: Offer): Promise<Learner> {
  const model = await openModel(await service.graphs(offer.jobId));
  if (!model) throw new Unfit("the artifact is not a choice model for trips; set data.preset to trips");
  return {
    shared: model.shared,
    update: (base) => padded(async () => model.update(base, await store.choices())),
    vote: (candidate, served) => padded(async () => model.vote(candidate, served, await store.choices())),
  };
}

async function padded<T>(work: () => Promise<T>): Promise<T> {
  const began = performance.now();
  const result = await work();
  await sleep(WORK_MS - ((performance.now() - began) % WORK_MS));
  return result;
}

function activityOf(device: Device): Activity {
  const jobs = [...device.participants.values()];
  const reason = jobs.find((job) => job.declined)?.declined ?? [...device.refused.values()].at(-1);
  if (jobs.some((job) => job.seated)) return { state: "in-round" };
  if (jobs.some((job) => !job.finished && !job.declined)) return { state: "ready" };
  if (reason) return { state: "declined", reason };
  return { state: jobs.length ? "finished" : device.answered ? "no-job" : "connecting" };
}

function refusal(error: unknown): Activity {
  if (error instanceof Refusal)
    return { state: error.status === 401 ? "code" : "refused", reason: error.message };
  const unable = error instanceof DOMException && error.name === "NotSupportedError";
  const reason = unable
    ? "This browser is too old to help. Update it."
    : "Something went wrong. It will try again.";
  return { state: "refused", reason };
}
