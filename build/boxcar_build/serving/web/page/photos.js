// Every way for a photo to arrive: picked, dropped, pasted or a sample.

import { byId } from "./elements.js";

export function listenForPhotos(onPhoto, onError) {
  const take = (files) => (files[0] ? onPhoto(files[0]) : onError("That is not a file. Save the photo first."));
  byId("pick").onclick = () => byId("file").click();
  byId("file").onchange = ({ target }) => {
    if (target.files.length) take(target.files);
    target.value = "";
  };
  document.onpaste = ({ clipboardData }) => void (clipboardData.files.length && take(clipboardData.files));
  document.ondragover = (event) => {
    event.preventDefault();
    document.body.classList.add("dragging");
  };
  document.ondragleave = () => document.body.classList.remove("dragging");
  document.ondrop = (event) => {
    event.preventDefault();
    document.body.classList.remove("dragging");
    take(event.dataTransfer.files);
  };
  for (const button of byId("samples").children) {
    const url = button.firstChild.src;
    button.onclick = () =>
      fetch(url)
        .then((response) => response.blob())
        .then((blob) => onPhoto(new File([blob], url.split("/").at(-1))), () => onError("The server cannot be reached."));
  }
}

/** Shows the file, and gives its width and height. Null if this browser cannot show it. */
export async function showPhoto(blob) {
  const photo = byId("photo");
  URL.revokeObjectURL(photo.src);
  photo.src = URL.createObjectURL(blob);
  const size = await photo.decode().then(() => [photo.naturalWidth, photo.naturalHeight], () => null);
  if (size) byId("stage").style.setProperty("--aspect", size[0] / size[1]);
  return size;
}
