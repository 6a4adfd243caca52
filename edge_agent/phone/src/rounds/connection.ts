// One connection to the broker, by MQTT 3.1.1 over a secure WebSocket (fleet_core/transport/mqtt.py).

import mqtt from "mqtt";
import { Endpoint, type Identity, type Machine } from "../protocol/endpoint";
import { prove } from "./membership";

const TICK_MS = 250;

export class Connection {
  /** Settles when the connection is over, for whatever reason. */
  readonly over: Promise<void>;
  private readonly endpoint: Endpoint;
  private client: mqtt.MqttClient | null = null;
  private turn = Promise.resolve();
  private listening = false;

  constructor(
    private readonly identity: Identity,
    machine: Machine,
  ) {
    this.endpoint = new Endpoint(identity, machine);
    this.over = this.run();
  }

  /** Takes in `frame`, if there is one, and sends what is due. One step runs at a time. */
  step(frame?: Uint8Array): void {
    const { fleet, name } = this.identity;
    const work = async () => {
      if (!this.listening) return;
      if (frame) await this.endpoint.receive(frame, performance.now() / 1000);
      for (const due of await this.endpoint.poll(performance.now() / 1000))
        if (this.listening) this.client!.publish(`${fleet}/up/${name}`, due as never, { qos: 1 });
    };
    this.turn = this.turn.then(work).catch((error) => {
      console.warn("leaving the round:", error);
      this.close();
    });
  }

  close(): void {
    this.listening = false;
    this.client?.end(true);
  }

  private async run(): Promise<void> {
    const { fleet, name, signer } = this.identity;
    const password = btoa(String.fromCharCode(...(await prove(signer, `connect ${name}`))));
    const options = {
      clientId: name,
      username: name,
      password,
      reconnectPeriod: 0,
      timerVariant: "native",
    } as const;
    const client = (this.client = mqtt.connect(`wss://${location.host}/mqtt`, options));
    client.on("connect", () =>
      client.subscribe(`${fleet}/down/${name}`, { qos: 1 }, (error) => {
        this.listening = !error;
        this.step();
      }),
    );
    client.on("message", (_topic, frame) => this.step(new Uint8Array(frame)));
    const timer = setInterval(() => this.step(), TICK_MS);
    await new Promise<unknown>((over) => client.on("close", () => over(null)).on("error", over));
    clearInterval(timer);
    this.close();
    await this.turn;
  }
}
