// Draws the state that came with the page, and while the run lasts keeps fetching a newer one.

const REFRESH_MS = 1000;
const PATIENCE_MS = 5000;

/**
 * A card that has not changed is left alone, so that text in it can be selected.
 * @param {State} state
 */
function draw(state) {
  document.title = `${state.name}: ${state.state} · Muster`;
  for (const [id, card, isWide] of CARDS) {
    const content = card(state);
    const fresh = element("section", { id, class: isWide ? "wide" : "" }, ...(content ?? []));
    const old = document.getElementById(id);
    fresh.hidden = content === null;
    if (old === null) {
      document.querySelector("main")?.append(fresh);
    } else if (!old.isEqualNode(fresh)) {
      const scrolled = old.querySelector(".scroll")?.scrollTop ?? 0;
      old.replaceWith(fresh);
      fresh.querySelector(".scroll")?.scrollTo(0, scrolled);
    }
  }
}

/**
 * It never gives up: a run that is started again answers at the same address.
 * @param {State} state
 */
async function follow(state) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    const request = new AbortController();
    setTimeout(() => request.abort(), PATIENCE_MS);
    try {
      state = await (await fetch("state.json", { signal: request.signal })).json();
    } catch {
      state = { ...state, state: "unreachable" };
    }
    draw(state);
  }
}

/** @type {State} */
const firstState = JSON.parse(document.getElementById("state")?.textContent ?? "");
draw(firstState);
if (firstState.state === "running") {
  follow(firstState);
}
