const MAX_CHARS = 1_000_000;
const COLOURS = /\x1b\[[0-9;]*m/g;

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Shows a run's log as it grows, and stays at its end unless the reader has scrolled up. */
export async function followLog(view) {
  const problem = document.querySelector("[data-log-problem]");
  let offset = 0;
  for (;;) {
    let page;
    try {
      const response = await fetch(`${view.dataset.log}?offset=${offset}`, { headers: { "HX-Request": "true" } });
      if (!response.ok) throw new Error(new DOMParser().parseFromString(await response.text(), "text/html").body.textContent);
      page = await response.json();
    } catch (error) {
      Object.assign(problem, { className: "notice", textContent: error.message });
      await pause(5000);
      continue;
    }
    Object.assign(problem, { className: "", textContent: "" });
    if (page.text) append(view, page.text.replace(COLOURS, ""));
    if (page.finished) return;
    offset = page.offset;
    do await pause(page.text.length > 20_000 ? 100 : 1000);
    while (document.hidden);
  }
}

function append(view, text) {
  const atEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 40;
  view.append(text);
  if (view.textContent.length > MAX_CHARS) view.textContent = `${view.dataset.cut}\n${view.textContent.slice(-MAX_CHARS / 2)}`;
  if (atEnd) view.scrollTop = view.scrollHeight;
}
