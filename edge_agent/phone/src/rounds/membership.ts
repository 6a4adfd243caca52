// The phone's key, its place in the fleet, and its ledger.

import { encode } from "@msgpack/msgpack";
import { bytesToHex } from "@noble/hashes/utils.js";
import { type Charge, Overdrawn, type Policy, charged } from "../privacy/policy";
import { type Identity, sign } from "../protocol/endpoint";
import { service } from "../service";
import * as store from "../store";

export const prove = (key: CryptoKey, subject: string) => sign(key, encode(["wayside enrolment", subject]));

/** Throws the service's Refusal. Asking again costs nothing, and gives the same name. */
export async function join(code: string | null): Promise<Identity> {
  const fresh = (await crypto.subtle.generateKey("Ed25519", false, ["sign", "verify"])) as CryptoKeyPair;
  const keys = (await store.read("keys")) ?? (await store.change("keys", (held) => held ?? fresh));
  const publicKey = new Uint8Array(await crypto.subtle.exportKey("raw", keys.publicKey));
  const { fleet, name, coordinator_key } = await service.join(
    publicKey,
    await prove(keys.privateKey, "join"),
    code,
  );
  if (name !== (await store.read("name"))) await store.change("name", () => name);
  const coordinatorKey = Uint8Array.from(atob(coordinator_key), (letter) => letter.charCodeAt(0));
  return { fleet, name, signer: keys.privateKey, coordinatorKey };
}

/** Has the coordinator forget this phone. If it cannot be told, the place lapses by itself. */
export async function leave(): Promise<void> {
  const [keys, name] = await Promise.all([store.read("keys"), store.read("name")]);
  if (keys && name) await service.leave(name, await prove(keys.privateKey, `leave ${name}`)).catch(() => {});
}

export function ledgerFor(identity: Identity, policy: Policy): Charge {
  const fleet = bytesToHex(identity.coordinatorKey.subarray(0, 8)); // a new fleet here counts its jobs from 1
  return async (jobId, privacy, rho) => {
    try {
      await store.change("ledger", (held) => ({
        accounts: charged(held?.accounts ?? {}, policy, `${fleet}/${jobId}`, privacy, rho),
        uploads: (held?.uploads ?? 0) + 1,
      }));
    } catch (error) {
      throw error instanceof Overdrawn ? error : new Overdrawn("the privacy ledger cannot be written");
    }
  };
}
