// One run's params, log and files.

function fileEntry([name, step, type, bytes, preview], i) {
  const caption = `${name}${step === null ? "" : ` at step ${step}`} (${type}, ${bytes.toLocaleString("en")} bytes)`;
  // A preview is HTML that eelo wrote, with the file's text escaped.
  const body = element("div", { innerHTML: preview }).querySelector("img, pre");
  return body ? element("details", { open: i < 3 }, element("summary", {}, caption), body) : element("div", {}, caption);
}

function drawDetails(index) {
  const { name, facts, log, files, fileCount } = runs[index];
  const text = (content) => element("td", { className: "text" }, content);
  const rows = facts.map((pair) => element("tr", {}, ...pair.map(text)));
  const cut = fileCount > files.length ? `These are the newest ${files.length} of ${fileCount}. ` : "";
  const remark = files.length ? `${cut}Images and text are shown as far as the page has room.` : "It has none.";
  byId("run").selectedIndex = index;
  byId("about").replaceChildren(
    element("h2", {}, name),
    element("table", {}, element("tbody", {}, ...rows)),
    element("h3", {}, "Log"),
    log ? element("pre", { id: "log" }, log) : element("p", { className: "quiet" }, "It is empty."),
    element("h3", {}, "Files"),
    ...files.map(fileEntry),
    element("p", { className: "quiet" }, remark),
  );
}

function showRun(index) {
  drawDetails(index);
  openTab("details");
}
