// The first screen. Until the traveller answers, nothing is stored and the phone has no key.

import { Heading } from "./Heading";
import { Icon } from "./Icon";

export function Promises() {
  return (
    <ul class="promises">
      <li>
        <Icon name="pin" />
        <p>
          <b>The service finds your routes.</b> It is sent what you search for, your start, destination and
          time. It keeps none of them.
        </p>
      </li>
      <li>
        <Icon name="phone" />
        <p>
          <b>Your choices stay on this phone.</b> It learns what matters to you, and puts the routes in your
          order.
        </p>
      </li>
      <li>
        <Icon name="people" />
        <p>
          <b>You can help improve it for everyone.</b> Your phone then sends scrambled numbers with noise
          added, which can be read only as a group's total. The service sees when your phone takes part.
        </p>
      </li>
    </ul>
  );
}

export function Welcome({ onAnswer }: { onAnswer(learn: boolean, help: boolean): void }) {
  return (
    <main class="page welcome">
      <Heading>Get around the city, your way</Heading>
      <p class="lead">Walking, cycling, driving and public transport, side by side. You need no account.</p>
      <Promises />
      <div class="answers">
        <button class="outlined" onClick={() => onAnswer(true, true)}>
          Learn my taste, and help everyone
        </button>
        <button class="outlined" onClick={() => onAnswer(true, false)}>
          Learn my taste on this phone only
        </button>
        <button class="outlined" onClick={() => onAnswer(false, false)}>
          Just plan trips
        </button>
      </div>
      <p class="quiet">You can change this, or erase everything, under Privacy.</p>
    </main>
  );
}
