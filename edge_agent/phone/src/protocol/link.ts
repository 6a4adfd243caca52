// A device's end of fleet_core/protocol/link.py: ordered, exactly-once delivery, in conversations that
// are named by random epochs. A phone sends little, so it resends without asking first.

import { concatBytes } from "@noble/hashes/utils.js";
import { type Bytes, ProtocolError } from "./messages";

const HEADER_BYTES = 25; // sender's epoch, recipient's epoch, number (0: no data), acknowledged, more
const CHUNK_BYTES = 50_000;
const WINDOW = 8;
const ACK_DELAY_S = 1;
const FIRST_RESEND_S = 5;
const LAST_RESEND_S = 60;
const SERIAL_BYTES = 4;
const MAX_MESSAGE_BYTES = 4 << 20;

type Chunk = { more: boolean; data: Bytes };

export interface Delivery {
  restarted: boolean; // the peer began a new conversation; all that was queued for it is gone
  messages: Bytes[];
}

/** One for each connection to the broker. */
export class Link {
  private readonly epoch = crypto.getRandomValues(new BigUint64Array(1))[0] || 1n;
  private readonly retired = new Set<bigint>([0n]);
  private peerEpoch = 0n;
  private caller: bigint | null = null;
  private queue: Chunk[] = []; // not yet acknowledged, oldest first
  private early = new Map<number, Chunk>();
  private partial: Bytes[] = [];
  private acknowledged = 0;
  private inFlight = 0;
  private received = 0;
  private echo: Bytes | null = null;
  private ackAt = -Infinity;
  private resendAt = Infinity;
  private waitS = FIRST_RESEND_S;

  send(message: Bytes): void {
    for (let start = 0; this.peerEpoch && start < message.length; start += CHUNK_BYTES) {
      const end = start + CHUNK_BYTES;
      this.queue.push({ more: end < message.length, data: message.subarray(start, end) });
    }
  }

  receive(frame: Bytes, now: number): Delivery {
    if (frame.length < HEADER_BYTES) throw new ProtocolError("frame of a wrong size");
    const head = new DataView(frame.buffer, frame.byteOffset);
    const [sender, recipient] = [head.getBigUint64(0), head.getBigUint64(8)];
    const [number, more, data] = [head.getUint32(16), frame[24] !== 0, frame.subarray(HEADER_BYTES)];
    if (this.retired.has(sender)) throw new ProtocolError("replayed frame");
    if (recipient !== this.epoch) {
      this.caller = sender;
      return { restarted: false, messages: [] };
    }
    const restarted = sender !== this.peerEpoch;
    if (restarted) this.begin(sender);
    this.takeAcknowledgement(head.getUint32(20));
    if (!number && more) this.echo = data.subarray(0, SERIAL_BYTES);
    const urgent = more || number <= this.received || number % WINDOW === 0;
    if (number) this.ackAt = Math.min(this.ackAt, urgent ? now : now + ACK_DELAY_S);
    if (this.received < number && number <= this.received + WINDOW) this.early.set(number, { more, data });
    return { restarted, messages: this.assemble() };
  }

  /** What is due to be sent. */
  frames(now: number): Bytes[] {
    const frames: Bytes[] = [];
    if (now >= this.resendAt) {
      [this.ackAt, this.resendAt, this.inFlight] = [now, Infinity, 0];
      this.waitS = Math.min(2 * this.waitS, LAST_RESEND_S);
    }
    if (this.echo) frames.push(concatBytes(this.header(0, false), this.echo));
    while (this.inFlight < Math.min(WINDOW, this.queue.length)) {
      const { more, data } = this.queue[this.inFlight++];
      frames.push(concatBytes(this.header(this.acknowledged + this.inFlight, more), data));
    }
    if (!frames.length && now >= this.ackAt) frames.push(this.header(0, false));
    if (frames.length) this.ackAt = Infinity;
    if (this.caller !== null) frames.push(this.header(0, false, this.caller, 0));
    this.echo = this.caller = null;
    if (this.queue.length || !this.peerEpoch) this.resendAt = Math.min(this.resendAt, now + this.waitS);
    return frames;
  }

  private begin(peerEpoch: bigint): void {
    this.retired.add(this.peerEpoch);
    [this.peerEpoch, this.queue, this.partial, this.early] = [peerEpoch, [], [], new Map()];
    this.acknowledged = this.inFlight = this.received = 0;
    [this.ackAt, this.resendAt, this.waitS] = [-Infinity, Infinity, FIRST_RESEND_S];
  }

  private takeAcknowledgement(acknowledged: number): void {
    const done = Math.min(acknowledged - this.acknowledged, this.queue.length);
    if (done <= 0) return;
    this.queue.splice(0, done);
    this.acknowledged += done;
    this.inFlight = Math.max(this.inFlight - done, 0);
    [this.resendAt, this.waitS] = [Infinity, FIRST_RESEND_S];
  }

  private assemble(): Bytes[] {
    const messages: Bytes[] = [];
    for (let chunk; (chunk = this.early.get(this.received + 1));) {
      this.early.delete(++this.received);
      // Past the limit the rest is dropped, and what is left then fails to decode.
      if (this.partial.length * CHUNK_BYTES < MAX_MESSAGE_BYTES) this.partial.push(chunk.data);
      if (!chunk.more) messages.push(concatBytes(...this.partial.splice(0)));
    }
    return messages;
  }

  private header(number: number, more: boolean, to = this.peerEpoch, received = this.received): Bytes {
    const head = new DataView(new ArrayBuffer(HEADER_BYTES));
    head.setBigUint64(0, this.epoch);
    head.setBigUint64(8, to);
    head.setUint32(16, number);
    head.setUint32(20, received);
    head.setUint8(24, Number(more));
    return new Uint8Array(head.buffer);
  }
}
