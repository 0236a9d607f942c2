// The colours that `Detections.draw` gives each class.

export function rgbOf(classId) {
  const hue = ((0.55 + (classId % 255) * 0.618034) % 1) * 6;
  const channel = (offset) => {
    const place = (offset + hue) % 6;
    return Math.round(255 * (1 - 0.75 * Math.max(0, Math.min(place, 4 - place, 1))));
  };
  return [channel(5), channel(3), channel(1)];
}

export const colourOf = (classId) => `rgb(${rgbOf(classId)})`;

export function inkOn(classId) {
  const [red, green, blue] = rgbOf(classId);
  return 0.299 * red + 0.587 * green + 0.114 * blue > 125 ? "#000" : "#fff";
}
