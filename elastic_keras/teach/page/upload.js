// Adding files, from the file dialog or by dropping them. They get the label of the class that is shown.

import { inTurn, post, remember, state } from "./api.js";
import { view } from "./classes.js";
import { byId, count, counted, toast } from "./dom.js";
import { job } from "./jobs/index.js";

const labelOfNew = () => (job().hasBoxes ? "" : (view ?? ""));

async function upload(files, label) {
  const tickets = [];
  const problems = [];
  for (const [number, file] of files.entries()) {
    toast(`Adding ${count(number + 1)} of ${count(files.length)}…`);
    if (file.size > state.most_upload_bytes) {
      problems.push(`'${file.name}' was not added: a file may have up to ${state.most_upload_bytes / 1e6} MB.`);
      continue;
    }
    try {
      tickets.push((await post("upload", file, { name: file.name, label })).ticket);
    } catch (error) {
      problems.push(error.message);
    }
  }
  if (label) remember(`labelling ${counted(tickets.length, "new photo")}`, tickets);
  const others = problems.length > 1 ? ` Nor were ${count(problems.length - 1)} more.` : "";
  toast(`Added ${counted(tickets.length, "photo")}. ${problems[0] ?? ""}${others}`, problems.length > 0);
}

function add(fileList) {
  const files = [...fileList];
  const label = labelOfNew();
  if (files.length) inTurn(() => upload(files, label));
}

byId("add-photos").onclick = () => byId("files").click();
byId("files").onchange = ({ target }) => {
  add(target.files);
  target.value = "";
};

const drop = byId("drop");
let isOwnDrag = false; // of one of the page's own pictures
addEventListener("dragstart", () => (isOwnDrag = true));
addEventListener("dragend", () => (isOwnDrag = false));
addEventListener("dragenter", (event) => {
  drop.hidden = isOwnDrag || !event.dataTransfer.types.includes("Files");
  drop.textContent = labelOfNew() ? `Drop to add to ${view}` : "Drop to add photos";
});
drop.ondragleave = () => (drop.hidden = true);
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  drop.hidden = true;
  if ([...event.dataTransfer.items].some((item) => item.webkitGetAsEntry()?.isDirectory)) {
    toast(`Nothing was added. Drop the photos themselves, or copy their folders into '${state.folder}'.`, true);
  } else if (!isOwnDrag) add(event.dataTransfer.files);
});
