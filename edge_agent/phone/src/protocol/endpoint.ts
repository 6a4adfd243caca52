// fleet_core/protocol/endpoint.py for a phone: signed frames in, signed frames out.

import { encode } from "@msgpack/msgpack";
import { concatBytes } from "@noble/hashes/utils.js";
import { Link } from "./link";
import {
  type Bytes,
  type Incoming,
  type Outgoing,
  ProtocolError,
  decodeBatch,
  encodeBatch,
} from "./messages";

const WIRE_VERSION = 2;
const SIGNATURE_BYTES = 64;
const COORDINATOR = "coordinator";

export interface Identity {
  fleet: string;
  name: string;
  signer: CryptoKey; // the browser signs with it, and gives it to nobody
  coordinatorKey: Bytes;
}

export interface Machine {
  /** A new conversation has begun, and whatever was in flight in the last one is lost. */
  connected(): void;
  receive(message: Incoming, now: number): Promise<Outgoing[]>;
  tick(now: number): Promise<Outgoing[]>;
}

export const sign = async (key: CryptoKey, data: Bytes): Promise<Bytes> =>
  new Uint8Array(await crypto.subtle.sign("Ed25519", key, data.slice()));

/** Its methods must be awaited one at a time. */
export class Endpoint {
  readonly dropped: string[] = []; // the latest reasons
  private readonly link = new Link();
  private readonly verifier: Promise<CryptoKey>;
  private unsent: Outgoing[] | null = null;

  constructor(
    private readonly identity: Identity,
    private readonly machine: Machine,
  ) {
    this.verifier = crypto.subtle.importKey("raw", identity.coordinatorKey.slice(), "Ed25519", false, [
      "verify",
    ]);
  }

  async receive(frame: Bytes, now: number): Promise<void> {
    await this.dropping(async () => {
      const [body, signature] = [frame.slice(0, -SIGNATURE_BYTES), frame.slice(-SIGNATURE_BYTES)];
      const signed = concatBytes(this.context(COORDINATOR, this.identity.name), body);
      if (!(await crypto.subtle.verify("Ed25519", await this.verifier, signature, signed.slice())))
        throw new ProtocolError("forged frame");
      const delivery = this.link.receive(body, now);
      if (delivery.restarted) {
        this.unsent = []; // sent even if empty, and so again until the peer knows of the conversation
        this.machine.connected();
      }
      for (const batch of delivery.messages)
        await this.dropping(async () => {
          for (const message of decodeBatch(batch))
            await this.dropping(async () => this.post(await this.machine.receive(message, now)));
        });
    });
  }

  /** Advances the clock, and returns the frames that are due. */
  async poll(now: number): Promise<Bytes[]> {
    this.post(await this.machine.tick(now));
    if (this.unsent) this.link.send(encodeBatch(this.unsent));
    this.unsent = null;
    const context = this.context(this.identity.name, COORDINATOR);
    const signed = async (frame: Bytes) =>
      concatBytes(frame, await sign(this.identity.signer, concatBytes(context, frame)));
    return Promise.all(this.link.frames(now).map(signed));
  }

  private post(messages: Outgoing[]): void {
    if (messages.length) (this.unsent ??= []).push(...messages);
  }

  private async dropping(work: () => Promise<void>): Promise<void> {
    try {
      await work();
    } catch (error) {
      if (!(error instanceof ProtocolError)) throw error;
      if (this.dropped.push(error.message) > 16) this.dropped.shift();
    }
  }

  /** Signed with every frame but never sent, so that a frame is void in any other place. */
  private context(sender: string, recipient: string): Bytes {
    return encode(["wayside", WIRE_VERSION, this.identity.fleet, sender, recipient]);
  }
}
