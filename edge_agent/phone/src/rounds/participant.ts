// A phone in one job: follows the model, trains, votes and sits in cohorts (edge_agent/rounds/participant.py).

import { equalBytes } from "@noble/curves/utils.js";
import { releaseRho } from "../privacy/accountant";
import { type Charge, Overdrawn, type Policy, cohortObjection } from "../privacy/policy";
import type {
  Abandon,
  Incoming,
  Job,
  Offer,
  Outgoing,
  Relay,
  Terms,
  Ticket,
  Trial,
  Unmask,
} from "../protocol/messages";
import { ProtocolError, say } from "../protocol/messages";
import { applyPatches } from "../protocol/packing";
import { Member } from "../sum/member";
import type { Integers } from "../sum/ring";
import { encodeUpdate, encodeVote, fits } from "./encoder";

/** The heavy work for one job. Every vector holds shared weights only. */
export interface Learner {
  shared: number;
  update(base: Float32Array): Promise<Float32Array>;
  vote(candidate: Float32Array, served: Float32Array): Promise<number>;
}

export interface Surroundings {
  policy: Policy;
  charge: Charge;
  /** Whether to volunteer now. It must not depend on the traveller's choices. */
  gate(): boolean;
  /** Work that ran in the background has something to send. */
  wake(): void;
}

type Version = { number: number; weights: Float32Array };

/** An update or a vote on its way through one secure sum. It is encoded once, and then it is gone. */
interface Seat {
  base: number;
  encode(terms: Terms): Integers;
  member: Member;
  expiresAt: number;
}

const FAILED = "the model failed on the phone; check that the artifact is for trips";

export class Participant {
  readonly jobId: number;
  readonly job: Job;
  served: Version | null = null;
  finished = false;
  declined: string | null = null;
  private replica: Version | null = null;
  private candidate: Version | null = null;
  private seats = new Map<number | null, Seat>(); // by trial; null for the update
  private done: (() => Outgoing[] | Promise<Outgoing[]>)[] = []; // what finished work leads to
  private enrolled = false;
  private asked = false;

  constructor(
    offer: Offer,
    private readonly learner: Learner,
    private readonly around: Surroundings,
  ) {
    [this.jobId, this.job] = [offer.jobId, offer.job];
  }

  /** Whether others are counting on this phone to finish a sum. */
  get seated(): boolean {
    return [...this.seats.values()].some((seat) => seat.member.stage !== "fresh");
  }

  accept(): Outgoing {
    [this.enrolled, this.finished, this.declined] = [true, false, null];
    const [version, served] = [this.replica, this.served].map((held) => held?.number ?? null);
    return say.accept(this.jobId, version, served, this.around.policy.leastCohort);
  }

  /** The coordinator has forgotten whatever was under way. */
  reset(): void {
    [this.seats, this.done] = [new Map(), []];
    this.enrolled = this.asked = false;
  }

  receive(message: Incoming, now: number): Promise<Outgoing[]> {
    return this.withinBudget(async () => (this.enrolled ? this.act(message, now) : []));
  }

  tick(now: number): Promise<Outgoing[]> {
    return this.withinBudget(async () => {
      const replies: Outgoing[] = [];
      for (let next; (next = this.done.shift());) replies.push(...(await next()));
      for (const [trial, seat] of this.seats) if (now > seat.expiresAt) this.leave(trial);
      if (this.enrolled && !this.asked && !this.finished && this.around.gate()) {
        this.asked = true;
        replies.push(say.ready(this.jobId));
      }
      return replies;
    });
  }

  private async act(message: Incoming, now: number): Promise<Outgoing[]> {
    const { replica, served, learner } = this;
    if (message.kind === "model" && (message.base === null || message.base === replica?.number)) {
      const base = message.base === null ? null : replica!.weights;
      this.replica = {
        number: message.version,
        weights: applyPatches(base, message.patches, learner.shared),
      };
    } else if (message.kind === "serve") {
      const weights = message.snapshot
        ? applyPatches(null, [message.snapshot], learner.shared)
        : [this.candidate, replica].find((held) => held?.number === message.version)?.weights;
      if (!weights) throw new ProtocolError("out of turn");
      this.served = { number: message.version, weights };
    } else if (message.kind === "train" && replica && this.asked) {
      this.start(learner.update(replica.weights), (update) =>
        this.volunteer(null, replica.number, (terms) => encodeUpdate(update, terms)),
      );
    } else if (message.kind === "trial" && replica && served) {
      this.candidate = replica;
      this.start(learner.vote(replica.weights, served.weights), (gain) =>
        this.vote(message, replica.number, gain),
      );
    } else if (message.kind === "rest") this.leave(message.trial);
    else if (message.kind === "ticket") return this.takeSeat(message, now);
    else if ("cohort" in message) return this.answer(message);
    else if (message.kind === "finish") this.finished = true;
    else throw new ProtocolError("out of turn");
    return [];
  }

  private start<T>(work: Promise<T>, then: (result: T) => Outgoing[] | Promise<Outgoing[]>): void {
    const done = this.done; // after a reset nobody reads this list
    work
      .then(
        (result) => done.push(() => then(result)),
        () => done.push(() => this.decline(FAILED)),
      )
      .then(this.around.wake);
  }

  private volunteer(trial: number | null, base: number, encode: Seat["encode"]): Outgoing[] {
    const member = new Member();
    this.seats.set(trial, { base, encode, member, expiresAt: Infinity });
    return [say.volunteer(this.jobId, member.keys, trial)];
  }

  private async vote({ trial, openTerms }: Trial, base: number, gain: number): Promise<Outgoing[]> {
    if (!openTerms) {
      for (const earlier of this.seats.keys()) if (earlier !== null) this.seats.delete(earlier);
      return this.volunteer(trial, base, (terms) => encodeVote(gain, terms));
    }
    if (openTerms.quorum !== 1 || !this.fits(openTerms, true)) return [say.ballot(this.jobId, trial, [])];
    await this.pay(openTerms);
    return [say.ballot(this.jobId, trial, [...encodeVote(gain, openTerms).tallies])];
  }

  private takeSeat(ticket: Ticket, now: number): Outgoing[] {
    const seat = this.seats.get(ticket.trial);
    if (!seat || !equalBytes(seat.member.keys[0], ticket.ownKey) || seat.base !== ticket.base)
      throw new ProtocolError("out of turn");
    const objection = this.objection(ticket);
    if (objection) {
      this.leave(ticket.trial);
      return [say.withdraw(ticket, objection)];
    }
    seat.expiresAt = now + ticket.deadlineS;
    return [seat.member.share(ticket)];
  }

  private objection({ terms, trial }: Ticket): string | null {
    const least = this.around.policy.leastCohort;
    if (!(least <= terms.quorum && terms.quorum <= terms.size)) return cohortObjection(least);
    return this.fits(terms, trial !== null) ? null : "the ticket does not fit the job's model";
  }

  private async answer(message: Relay | Unmask | Abandon): Promise<Outgoing[]> {
    for (const [trial, { member, encode }] of this.seats) {
      if (member.stage === "fresh" || member.ticket.cohort !== message.cohort) continue;
      if (message.kind === "relay") {
        if (member.stage !== "shared") break;
        await this.pay(member.ticket.terms);
        return [member.mask(message, encode(member.ticket.terms))];
      }
      this.leave(trial);
      return message.kind === "unmask" ? [member.reveal(message)] : [];
    }
    if (message.kind === "abandon") return []; // it crossed with our last answer
    throw new ProtocolError("out of turn");
  }

  private fits(terms: Terms, vote: boolean): boolean {
    return fits(terms, this.learner.shared, this.job.compression.keep, vote);
  }

  private pay(terms: Terms): Promise<void> {
    return this.around.charge(this.jobId, this.job.privacy, releaseRho(terms, this.job.privacy));
  }

  private leave(trial: number | null): void {
    if (this.seats.delete(trial) && trial === null) this.asked = false;
  }

  private async withinBudget(work: () => Promise<Outgoing[]>): Promise<Outgoing[]> {
    try {
      return await work();
    } catch (error) {
      if (error instanceof Overdrawn) return this.decline(error.message);
      throw error;
    }
  }

  /** It stops contributing, and goes on ranking. */
  private decline(reason: string): Outgoing[] {
    this.reset();
    this.declined = reason;
    return [say.decline(this.jobId, reason)];
  }
}
