// A phone's side of one secure sum: share, mask, reveal, each once (fleet_core/secure_sum/member.py).

import { gcm } from "@noble/ciphers/aes.js";
import { numberToBytesBE } from "@noble/curves/utils.js";
import { concatBytes } from "@noble/hashes/utils.js";
import type { Bytes, Keys, Outgoing, Relay, Ticket, Unmask } from "../protocol/messages";
import { ProtocolError, say } from "../protocol/messages";
import * as graph from "./graph";
import { type Integers, Ring } from "./ring";
import * as seeds from "./seeds";

type Stage = "fresh" | "shared" | "uploaded" | "spent";

const NOTHING = new Uint8Array();

/** Its secrets live in memory only. A tab that closes has dropped out, and cannot answer twice. */
export class Member {
  private readonly selfSeed = seeds.newSeed();
  private readonly own = seeds.newKeys();
  private readonly held = new Map<number, Bytes>(); // by seat, both shares of each neighbour still in
  private neighbours: number[] = [];
  private seals: Bytes[] = [];
  private pairSeeds: Bytes[] = [];
  readonly keys: Keys = [this.own.publicKey];
  stage: Stage = "fresh";
  ticket!: Ticket;

  share(ticket: Ticket): Outgoing {
    this.advance("fresh", "spent");
    this.ticket = ticket;
    const [size, degree] = [ticket.terms.size, ticket.neighbours.length];
    if (!graph.isDegree(size, degree) || ticket.seat >= size) throw new ProtocolError("malformed message");
    this.neighbours = graph.neighboursOf(ticket.seat, size, degree);
    const agreed = ticket.neighbours.map(([theirs]) => seeds.agree(this.own.secretKey, theirs));
    if (new Set(agreed.map(String)).size < degree) throw new ProtocolError("two neighbours have one key");
    this.seals = agreed.map((secret) => seeds.derive(secret, "seal"));
    this.pairSeeds = agreed.map((secret) => seeds.derive(secret, "pair").slice(0, seeds.SEED_BYTES));
    const escrowSeed = seeds.newSeed(); // opens the pair seeds, if this phone drops out
    const [ofSelf, ofEscrow] = [this.selfSeed, escrowSeed].map((seed) =>
      seeds.split(seed, degree, graph.thresholdFor(degree)),
    );
    const sealed = this.seals.map((seal, at) =>
      gcm(seal, this.nonce(ticket.seat)).encrypt(concatBytes(ofSelf[at], ofEscrow[at])),
    );
    const promised = [this.selfSeed, ...ofSelf.flatMap((share, at) => [share, ofEscrow[at]])];
    const escrow = seeds.enciphered(escrowSeed, "escrow", concatBytes(...this.pairSeeds));
    const pairDigests = concatBytes(...this.pairSeeds.map(seeds.digest));
    this.stage = "shared";
    return say.shares(ticket, sealed, promised.map(seeds.digest), escrow, pairDigests);
  }

  mask(relay: Relay, integers: Integers): Outgoing {
    this.advance("shared", "spent");
    const [ticket, degree] = [this.ticket, this.neighbours.length];
    const least = Math.min(graph.thresholdFor(degree), ticket.terms.quorum - 1);
    if (relay.sealed.length !== degree || relay.sealed.filter((one) => one.length).length < least)
      throw new ProtocolError("too few neighbours to hide among");
    const ring = new Ring(ticket.terms, integers);
    ring.addMask(this.selfSeed, false);
    this.neighbours.forEach((seat, at) => {
      if (!relay.sealed[at].length) return;
      ring.addMask(this.pairSeeds[at], seat < ticket.seat);
      this.held.set(seat, this.unseal(this.seals[at], seat, relay.sealed[at]));
    });
    this.stage = "uploaded";
    return say.upload(ticket, ...ring.packed());
  }

  reveal(request: Unmask): Outgoing {
    this.advance("uploaded", "spent");
    const { seat: own, terms } = this.ticket;
    const survivors = graph.unpackSeats(request.survivors, terms.size);
    if (!survivors.includes(own) || survivors.length < terms.quorum)
      throw new ProtocolError("too few survivors to unmask");
    const invented = this.neighbours.some((seat) => survivors.includes(seat) && !this.held.has(seat));
    if (invented || !graph.connected(survivors, terms.size, this.neighbours.length))
      throw new ProtocolError("survivors are not tied together");
    const shares = this.neighbours.map((seat) => {
      const start = survivors.includes(seat) ? 0 : seeds.SEED_BYTES;
      return (this.held.get(seat) ?? NOTHING).slice(start, start + seeds.SEED_BYTES);
    });
    return say.reveal(this.ticket, this.selfSeed, shares);
  }

  private advance(expected: Stage, stage: Stage): void {
    if (this.stage !== expected) throw new ProtocolError("out of turn");
    this.stage = stage;
  }

  private unseal(seal: Bytes, dealer: number, sealed: Bytes): Bytes {
    try {
      return gcm(seal, this.nonce(dealer)).decrypt(sealed);
    } catch {
      return NOTHING;
    }
  }

  /** A pair's key seals one message each way. */
  private nonce(dealer: number): Bytes {
    return concatBytes(
      ...[this.ticket.jobId, this.ticket.cohort, dealer].map((one) => numberToBytesBE(one, 8)),
    );
  }
}
