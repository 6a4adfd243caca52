// Where from, where to, and when.

import type { City, Place, Point } from "../service";
import { Icon } from "./Icon";
import { PlaceField } from "./PlaceField";

export interface Query {
  origin: Place | null;
  destination: Place | null;
  depart: string | null; // on the city's clock. Null: now
}

interface Props {
  city: City;
  query: Query;
  onChange(change: Partial<Query>): void;
  onProblem(words: string): void;
}

export function Search({ city, query: { origin, destination, depart }, onChange, onProblem }: Props) {
  const here = ({ lat, lon }: Point) => onChange({ origin: { name: "My location", lat, lon } });
  const locate = () =>
    navigator.geolocation.getCurrentPosition(
      ({ coords }) => here({ lat: coords.latitude, lon: coords.longitude }),
      () => onProblem("Your location is not available. Type your start, or tap the map."),
      { timeout: 15_000, maximumAge: 60_000 },
    );
  return (
    <form class="search" role="search" onSubmit={(event) => event.preventDefault()}>
      <PlaceField
        id="from"
        label="From"
        hint="Street, stop or place"
        place={origin}
        onPlace={(place) => onChange({ origin: place })}
        onProblem={onProblem}
      />
      <button type="button" class="round" aria-label="Start from my location" onClick={locate}>
        <Icon name="locate" />
      </button>
      <PlaceField
        id="to"
        label="To"
        hint="Where to?"
        place={destination}
        onPlace={(place) => onChange({ destination: place })}
        onProblem={onProblem}
      />
      <button
        type="button"
        class="round"
        aria-label="Swap start and destination"
        onClick={() => onChange({ origin: destination, destination: origin })}
      >
        <Icon name="swap" />
      </button>
      <div class="when">
        <Icon name="clock" />
        <select
          aria-label="When"
          value={depart === null ? "now" : "at"}
          onChange={({ currentTarget }) =>
            onChange({ depart: currentTarget.value === "now" ? null : city.default_depart.slice(0, 16) })
          }
        >
          <option value="now">Leave now</option>
          <option value="at">Leave at</option>
        </select>
        {depart !== null && (
          <input
            type="datetime-local"
            aria-label="Day and time of leaving"
            value={depart}
            onChange={({ currentTarget }) => currentTarget.value && onChange({ depart: currentTarget.value })}
          />
        )}
      </div>
    </form>
  );
}
