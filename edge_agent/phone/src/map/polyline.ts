// Google's encoded polylines, at five decimal places.

export function decodeLine(text: string): [lat: number, lon: number][] {
  const points: [number, number][] = [];
  let at = 0;
  const step = () => {
    let [value, shift, chunk] = [0, 0, 32];
    for (; chunk >= 32; shift += 5) value |= ((chunk = text.charCodeAt(at++) - 63) & 31) << shift;
    return value & 1 ? ~(value >> 1) : value >> 1;
  };
  for (let lat = 0, lon = 0; at < text.length;) points.push([(lat += step()) / 1e5, (lon += step()) / 1e5]);
  return points;
}
