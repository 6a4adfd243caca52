// Asks how the last trip went. The answer corrects what the phone has learned, and goes nowhere else.

import { useState } from "preact/hooks";
import type { Trip } from "../store";
import { clock, titleOf } from "./words";

interface Props {
  trip: Trip;
  onShow(): void;
  onAnswer(chosen: number | null): void;
}

export function Feedback({ trip, onShow, onAnswer }: Props) {
  const [regrets, setRegrets] = useState(false);
  const option = trip.plan.options[trip.chosen];
  return (
    <div class="feedback">
      <h2>Your trip to {trip.destination.name}</h2>
      <p class="quiet">
        {titleOf(option)}, at {clock(option.depart)}.{" "}
        <button class="link" onClick={onShow}>
          Show the route
        </button>
      </p>
      <div role="group" aria-labelledby="question">
        <p id="question">Would you go this way again?</p>
        <div class="row">
          <button class="outlined" onClick={() => onAnswer(trip.chosen)}>
            Yes
          </button>
          <button class="outlined" aria-expanded={regrets} onClick={() => setRegrets(!regrets)}>
            No
          </button>
          <button class="outlined" onClick={() => onAnswer(null)}>
            Forget it
          </button>
        </div>
      </div>
      {regrets && (
        <div class="answers" role="group" aria-labelledby="instead">
          <p id="instead">Which would you take instead?</p>
          {trip.plan.options.map(
            (other, at) =>
              at !== trip.chosen && (
                <button class="outlined" onClick={() => onAnswer(at)}>
                  {titleOf(other)}, at {clock(other.depart)}
                </button>
              ),
          )}
          <button class="outlined" onClick={() => onAnswer(null)}>
            None of these
          </button>
        </div>
      )}
    </div>
  );
}
