// Weighs each offered job against the traveller's policy, then takes part in it (edge_agent/rounds/device.py).

import { objection } from "../privacy/policy";
import type { Machine } from "../protocol/endpoint";
import { type Incoming, type Offer, type Outgoing, ProtocolError, say } from "../protocol/messages";
import { type Learner, Participant, type Surroundings } from "./participant";

const HEARTBEAT_S = 900;

/** The job's artifact is no model for trips. The message is for the operator. */
export class Unfit extends Error {}

export class Device implements Machine {
  readonly participants = new Map<number, Participant>();
  readonly refused = new Map<number, string>(); // jobs that it never joined, with the reason
  answered = false; // by the coordinator
  private heartbeatAt = Infinity;

  /** `load` fetches the artifact over HTTPS, so the coordinator never has to send it through the broker. */
  constructor(
    private readonly load: (offer: Offer) => Promise<Learner>,
    private readonly around: Surroundings,
  ) {}

  connected(): void {
    this.participants.clear();
    this.refused.clear();
    [this.answered, this.heartbeatAt] = [true, -Infinity];
  }

  async receive(message: Incoming, now: number): Promise<Outgoing[]> {
    if (message.kind === "offer") return [await this.consider(message)];
    const participant = this.participants.get(message.jobId);
    if (!participant) throw new ProtocolError("out of turn");
    return participant.receive(message, now);
  }

  async tick(now: number): Promise<Outgoing[]> {
    const replies: Outgoing[] = [];
    if (now >= this.heartbeatAt) {
      this.heartbeatAt = now + HEARTBEAT_S;
      replies.push(say.status());
    }
    for (const participant of this.participants.values()) replies.push(...(await participant.tick(now)));
    return replies;
  }

  private async consider(offer: Offer): Promise<Outgoing> {
    try {
      const reason = objection(this.around.policy, offer.job);
      if (reason) throw new Unfit(reason);
      const participant = new Participant(offer, await this.load(offer), this.around);
      this.participants.set(offer.jobId, participant);
      return participant.accept();
    } catch (error) {
      if (!(error instanceof Unfit)) throw error;
      this.refused.set(offer.jobId, error.message);
      return say.decline(offer.jobId, error.message);
    }
  }
}
