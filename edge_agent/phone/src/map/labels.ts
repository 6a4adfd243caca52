// Names on the map: the most important of those in view that do not cover each other.

import L from "leaflet";
import type { BaseMap } from "../service";

const FROM_ZOOM: Record<string, number> = { district: 11, station: 12, street: 12, water: 14, park: 14 };
const LETTER_PX = 6.5;
const MOST = 30;

export function showLabels(map: L.Map, all: BaseMap["labels"]): void {
  const [layer, sorted] = [L.layerGroup().addTo(map), all.toSorted((a, b) => a.rank - b.rank)];
  map.createPane("labels").setAttribute("aria-hidden", "true");
  const place = () => {
    const [view, taken, named] = [map.getBounds(), [] as L.Bounds[], new Set<string>()];
    const frame = L.bounds([0, 0], map.getSize());
    layer.clearLayers();
    for (const { name, kind, lat, lon, angle } of sorted) {
      if (taken.length >= MOST) break;
      if (map.getZoom() < (FROM_ZOOM[kind] ?? 14) || named.has(name) || !view.contains([lat, lon])) continue;
      const [middle, turn, half] = [
        map.latLngToContainerPoint([lat, lon]),
        (angle * Math.PI) / 180,
        (name.length * LETTER_PX) / 2,
      ];
      const reach = L.point(Math.abs(Math.cos(turn)) * half + 12, Math.abs(Math.sin(turn)) * half + 12);
      const box = L.bounds(middle.subtract(reach), middle.add(reach));
      if (!frame.contains(box) || taken.some((other) => other.intersects(box))) continue;
      taken.push(box);
      named.add(name);
      const text = Object.assign(document.createElement("span"), { textContent: name, className: kind });
      text.style.transform = `translate(-50%, -50%) rotate(${-angle}deg)`;
      const icon = L.divIcon({ html: text, className: "label", iconSize: [0, 0] });
      L.marker([lat, lon], { icon, pane: "labels", interactive: false, keyboard: false }).addTo(layer);
    }
  };
  map.on("moveend", place);
  place();
}
