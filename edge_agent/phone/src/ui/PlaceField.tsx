// A search box with suggestions, after the ARIA combobox pattern.

import { useEffect, useState } from "preact/hooks";
import { type Place, service } from "../service";
import { Icon } from "./Icon";
import { counted } from "./words";

const TYPING_MS = 200;
const MOST_LETTERS = 100;

interface Props {
  id: string;
  label: string;
  hint: string;
  place: Place | null;
  onPlace(place: Place | null): void;
  onProblem(words: string): void;
}

export function PlaceField({ id, label, hint, place, onPlace, onProblem }: Props) {
  const [typed, setTyped] = useState<string | null>(null); // null: it shows the place's name
  const [found, setFound] = useState<Place[] | null>(null);
  const [active, setActive] = useState(0);
  const [focused, setFocused] = useState(false);

  useEffect(() => setTyped((text) => (place ? null : text)), [place]);
  useEffect(() => {
    let wanted = true;
    setFound(null);
    if (!typed || typed.trim().length < 2) return;
    const search = () =>
      service.search(typed).then(
        (places) => wanted && (setFound(places), setActive(0)),
        (error) => wanted && onProblem(error.message),
      );
    const timer = setTimeout(search, TYPING_MS);
    return () => ((wanted = false), clearTimeout(timer));
  }, [typed]);

  const shown = (focused && found) || [];
  const onKeyDown = (event: KeyboardEvent) => {
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!shown.length) return;
    if (move) setActive((active + move + shown.length) % shown.length);
    else if (event.key === "Enter") onPlace(shown[active]);
    else if (event.key === "Escape") setFound(null);
    else return;
    event.preventDefault();
  };
  const pick = (one: Place) => {
    onPlace(one);
    document.getElementById(id)!.blur(); // puts the phone's keyboard away
  };

  return (
    <div class={`field ${id}`}>
      <label for={id}>{label}</label>
      <input
        id={id}
        type="text"
        role="combobox"
        placeholder={hint}
        autocomplete="off"
        spellcheck={false}
        enterkeyhint="search"
        maxLength={MOST_LETTERS}
        aria-autocomplete="list"
        aria-controls={`${id}-places`}
        aria-expanded={shown.length > 0}
        aria-activedescendant={shown.length ? `${id}-${active}` : undefined}
        value={typed ?? place?.name ?? ""}
        onInput={({ currentTarget }) => (setTyped(currentTarget.value), place && onPlace(null))}
        onFocus={({ currentTarget }) => (setFocused(true), currentTarget.select())}
        onBlur={() => setFocused(false)}
        onKeyDown={onKeyDown}
      />
      <ul
        id={`${id}-places`}
        class="places"
        role="listbox"
        aria-label={`${label}: suggestions`}
        hidden={!shown.length}
      >
        {shown.map((one, at) => (
          <li
            id={`${id}-${at}`}
            role="option"
            aria-selected={at === active}
            onMouseDown={(event) => event.preventDefault()}
            onClick={() => pick(one)}
          >
            <Icon name={one.kind ?? "pin"} />
            <span>
              {one.name} <small>{one.detail}</small>
            </span>
          </li>
        ))}
      </ul>
      <p role="status" class={focused && found?.length === 0 ? "places nothing" : "unseen"}>
        {focused &&
          found &&
          (found.length
            ? counted(found.length, "suggestion")
            : "No such place. Try another spelling, or tap the map.")}
      </p>
    </div>
  );
}
