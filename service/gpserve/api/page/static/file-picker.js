// A drop zone with the options for parsing its file. It dispatches "filechange" when a file is
// selected, and "optionschange" when an option is edited.

import { getElement } from "./dom.js";

const JSON_OPTIONS = new Set(["header", "skip_rows"]);

export class FilePicker extends EventTarget {
  file = null;

  constructor() {
    super();
    this.element = getElement("file-picker").content.firstElementChild.cloneNode(true);
    this.form = this.element.querySelector("form");
    this.form.onchange = () => this.dispatchEvent(new Event("optionschange"));
    this.form.onsubmit = (event) => event.preventDefault();
    this.element.querySelector("[type=file]").onchange = ({ target }) => {
      if (target.files.length) this.selectFile(target.files[0]);
      target.value = ""; // otherwise selecting the same file again fires no event
    };
  }

  /** Accepts files that are dropped on `area`, except on a nested area of another picker. */
  acceptDrops(area) {
    const handleDrag = (event) => {
      event.preventDefault();
      event.stopPropagation();
      this.element.classList.toggle("dragging", event.type === "dragover");
      const file = event.type === "drop" && event.dataTransfer.files[0];
      if (file) this.selectFile(file);
    };
    for (const type of ["dragover", "dragleave", "drop"]) area.addEventListener(type, handleDrag);
  }

  selectFile(file) {
    this.file = file;
    this.form.reset();
    this.form.hidden = false;
    this.showSheets([]);
    this.element.querySelector("strong").textContent = file.name;
    this.dispatchEvent(new Event("filechange"));
  }

  readOptions() {
    const entries = [...new FormData(this.form)].filter(([, text]) => text);
    return Object.fromEntries(
      entries.map(([key, text]) => [key, JSON_OPTIONS.has(key) ? JSON.parse(text) : text]),
    );
  }

  showStatus(text) {
    this.element.querySelector("[role=status]").textContent = text;
  }

  /** Lists a workbook's sheets. The empty value leaves the choice to the server. */
  showSheets(names) {
    const select = this.form.elements.sheet;
    const selectedName = select.value;
    select.replaceChildren(new Option("auto", ""), ...names.map((name) => new Option(name, name)));
    select.value = names.includes(selectedName) ? selectedName : "";
    select.parentElement.hidden = names.length < 2;
  }

  /** Opens the options if an error message refers to them. */
  revealOptionsFor(error) {
    const panel = this.element.querySelector("details");
    if (error.message.includes(panel.firstElementChild.textContent)) panel.open = true;
  }
}
