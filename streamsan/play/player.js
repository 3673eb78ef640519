// The player, as a custom element. Its game is JSON in the attribute data-game (see data.py).
// Every text of the user's goes in through textContent.
if (!customElements.get("streamsan-player")) {
  const LINES_BEHIND = 3;
  const LINES_AHEAD = 8;
  const SHOW_ME_MS = 1200;

  const make = (tag, className, ...children) => {
    const element = document.createElement(tag);
    element.className = className;
    element.append(...children);
    return element;
  };

  const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
  const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

  // A text in parts, so that no line breaks inside values such as [7. 7. 7. ...].
  const withWholeValues = (text) =>
    text.split(/(\[[^[\]]*\])/).map((part, place) => (place % 2 ? make("span", "values", part) : part));

  // Where the game stands after some moves.
  class Position {
    constructor(game, moves) {
      this.game = game;
      this.done = new Set();
      this.held = game.cells.map(() => 0);
      this.changed = new Set();
      this.wrongCell = null;
      this.wrongStep = null;
      this.win = "";
      this.runAutomaticSteps();
      for (const move of moves) {
        this.changed.clear();
        this.run(move);
        this.runAutomaticSteps();
      }
    }

    run(number) {
      const step = this.game.steps[number];
      const wrong = step.wrong.find(([cell, version]) => this.held[cell] === version);
      this.done.add(number);
      this.win = step.failure || wrong?.[2] || "";
      this.wrongCell = wrong?.[0];
      if (this.win) {
        this.wrongStep = number;
        return;
      }
      for (const [cell, version] of step.sets) {
        this.held[cell] = version;
        this.changed.add(cell);
      }
    }

    runAutomaticSteps() {
      this.game.steps.forEach((step, number) => {
        if (step.isAutomatic && !this.win && this.isFree(number)) this.run(number);
      });
    }

    isFree(number) {
      const { after } = this.game.steps[number];
      return !this.done.has(number) && after.every(([other]) => this.done.has(other));
    }

    whyBarred(number) {
      const unmet = this.game.steps[number].after.filter(([other]) => !this.done.has(other));
      return unmet.map(([, why]) => why).find(Boolean) ?? "";
    }

    stepsOf(lane) {
      return [...this.game.steps.keys()].filter((number) => this.game.steps[number].lane === lane);
    }

    pendingIn(lane) {
      return this.stepsOf(lane).filter((number) => {
        const { queuedBy } = this.game.steps[number];
        return !this.done.has(number) && (queuedBy === null || this.done.has(queuedBy));
      });
    }

    // The step at a lane's head, and any that may overtake it.
    movesIn(lane) {
      const pending = this.pendingIn(lane).filter((n) => this.game.steps[n].kind !== "marker");
      return pending.filter((number, place) => place === 0 || this.isFree(number));
    }

    get isOver() {
      return this.done.size === this.game.steps.length;
    }
  }

  class Player extends HTMLElement {
    connectedCallback() {
      document.addEventListener("scroll", this.keepStatusInView, true);
      if (this.shadowRoot) return;
      this.game = JSON.parse(this.dataset.game);
      this.moves = [];
      this.suppressShortcuts(true);
      this.attachShadow({ mode: "open" }).append(make("style", "", STYLE), this.frame());
      this.addEventListener("keydown", (event) => this.onKey(event));
      this.addEventListener("keyup", () => this.suppressShortcuts(true));
      this.addEventListener("focusin", () => this.suppressShortcuts(true));
      this.draw("");
    }

    disconnectedCallback() {
      document.removeEventListener("scroll", this.keepStatusInView, true);
      clearTimeout(this.timer);
    }

    // JupyterLab would take Enter, and on a digit would turn the cell into a heading.
    suppressShortcuts(isOn) {
      this.toggleAttribute("data-lm-suppress-shortcuts", isOn);
    }

    // Does what `position: sticky` would, if a notebook's output did not clip its contents.
    keepStatusInView = () => {
      const own = this.getBoundingClientRect();
      if (own.bottom <= 0 || own.top > innerHeight) return;
      let edge = 0;
      for (let box = this.parentElement; box; box = box.parentElement) {
        if (box.scrollTop) edge = Math.max(edge, box.getBoundingClientRect().top);
      }
      const place = this.status.parentElement.getBoundingClientRect();
      const shift = Math.min(edge - place.top, own.bottom - place.bottom);
      this.status.style.top = `${Math.max(shift, 0)}px`;
      this.status.classList.toggle("floating", shift > 0);
    };

    // The parts that stay, so that the keyboard's focus and a screen reader's place do too.
    frame() {
      const button = (text, action) => {
        const element = make("button", "", text);
        element.addEventListener("click", action);
        return element;
      };
      this.lanes = this.game.lanes.map((lane, place) => {
        const view = { ...lane, list: make("ol", "queue"), why: make("p", "why") };
        view.button = button("", () => this.tryLane(view));
        view.others = make("div", "others");
        const key = place < 9 ? make("kbd", "", String(place + 1)) : "";
        const heading = make("div", "heading", key, make("b", "", lane.name));
        const parts = [heading, view.button, view.why, view.others, view.list];
        view.element = make("section", lane.id < 0 ? "lane cpu" : "lane", ...parts);
        view.element.setAttribute("aria-label", lane.name);
        return view;
      });
      this.status = make("p", "status");
      this.status.setAttribute("role", "status");
      this.memory = make("table", "memory");
      this.history = make("ol", "history");
      const column = (isCpu) =>
        make("div", "", ...this.lanes.filter((l) => l.id < 0 === isCpu).map((l) => l.element));
      this.waysBack = [button("Undo", () => this.undo()), button("Start again", () => this.goTo([]))];
      const controls = [...this.waysBack, button("Show me", () => this.showMe())];
      const goal = make("b", "", this.game.goal);
      const keys =
        "To play by keyboard, first click the player or reach it with Tab. Then press the digit " +
        "in the corner of the CPU or a stream to move it. U undoes a move, and Esc leaves.";
      const frame = make(
        "div",
        "player",
        make("div", "top", goal, make("span", "controls", ...controls)),
        make("div", "status-place", this.status),
        make("div", "lanes", column(true), column(false)),
        make("b", "", "Memory"),
        this.memory,
        make("details", "", make("summary", "", "The moves so far"), this.history),
        make("p", "notes", this.game.notes.join(" ")),
        make("p", "notes", keys),
      );
      frame.tabIndex = -1; // A click anywhere in it takes the keys away from the notebook.
      frame.setAttribute("role", "group");
      frame.setAttribute("aria-label", "Player");
      return frame;
    }

    onKey(event) {
      const isRun = event.shiftKey && event.key === "Enter";
      const isForNotebook = event.ctrlKey || event.metaKey || event.altKey || isRun;
      this.suppressShortcuts(!isForNotebook);
      if (isForNotebook) return;
      const lane = this.lanes[Number(event.key) - 1];
      if (lane) this.tryLane(lane);
      else if (event.key.toLowerCase() === "u") this.undo();
      else if (event.key === "Escape") this.leave();
      else return;
      event.preventDefault();
      event.stopPropagation();
    }

    // Gives the focus to the notebook's cell, if there is one.
    leave() {
      this.shadowRoot.activeElement?.blur();
      this.closest("[tabindex]")?.focus({ preventScroll: true });
    }

    undo() {
      this.goTo(this.moves.slice(0, -1));
    }

    tryLane(lane) {
      clearTimeout(this.timer);
      const [head] = this.position.movesIn(lane.id);
      if (this.position.win) return;
      if (head === undefined) this.draw(`${sentence(lane.name)} has nothing to run.`);
      else if (this.position.isFree(head)) this.goTo([...this.moves, head]);
      else this.draw(`Barred. ${this.position.whyBarred(head)}`);
    }

    goTo(moves, isShown = false) {
      clearTimeout(this.timer);
      this.moves = moves;
      this.isShown = isShown;
      this.draw("");
    }

    showMe(count = 0) {
      const order = this.game.losingOrder;
      if (!order.length) return this.draw(this.game.noWin);
      this.goTo(order.slice(0, count), true);
      if (count < order.length) this.timer = setTimeout(() => this.showMe(count + 1), SHOW_ME_MS);
    }

    draw(remark) {
      this.position = new Position(this.game, this.moves);
      this.drawStatus(remark);
      this.lanes.forEach((lane) => this.drawLane(lane));
      this.drawMemory();
      this.waysBack.forEach((button) => button.setAttribute("aria-disabled", !this.moves.length));
      this.keepStatusInView();
      this.history.replaceChildren(...this.moves.map((move) => make("li", "", this.told(move))));
      const next = this.lanes.flatMap((lane) => this.position.movesIn(lane.id).slice(0, 1));
      const shown = this.position.win ? this.moves.slice(-1) : next;
      const detail = shown.map((number) => this.game.steps[number]);
      this.dispatchEvent(new CustomEvent("streamsan-move", { detail, bubbles: true }));
    }

    told(number) {
      const step = this.game.steps[number];
      const lane = this.lanes.find(({ id }) => id === step.lane);
      return `${lane.name}, ${step.where}: ${step.does}.`;
    }

    drawStatus(remark) {
      const { win, isOver } = this.position;
      let text = "You are the scheduler. Choose who moves next: the CPU, or a stream that has work.";
      if (this.moves.length) text = `Move ${this.moves.length}. ${this.told(this.moves.at(-1))}`;
      else if (this.isShown) text = "Watch the moves of an order that goes wrong.";
      if (isOver) text = "No step is left, and every read was right. Start again to try another order.";
      if (win) {
        const who = this.isShown ? "This order wins" : "You win";
        text = `★ ${who} in ${counted(this.moves.length, "move")}. ${win}`;
      }
      this.status.replaceChildren(...withWholeValues(remark || text));
      this.status.classList.toggle("won", Boolean(win) && !remark);
    }

    drawLane(lane) {
      const { position } = this;
      const [head, ...others] = position.win ? [] : position.movesIn(lane.id);
      const isBarred = head !== undefined && !position.isFree(head);
      let idle = lane.id < 0 ? "Finished" : "Nothing to run";
      if (position.win) idle = "Stopped";
      lane.button.textContent = head === undefined ? idle : this.caption(head);
      lane.button.value = head ?? "";
      lane.button.setAttribute("aria-disabled", head === undefined || isBarred);
      lane.why.textContent = isBarred ? `⊘ ${position.whyBarred(head)}` : "";
      if (lane.others.contains(this.shadowRoot.activeElement)) lane.button.focus();
      lane.others.replaceChildren(
        ...others.map((number) => {
          const button = make("button", "", this.caption(number));
          button.value = number;
          button.addEventListener("click", () => this.goTo([...this.moves, number]));
          return button;
        }),
      );
      lane.list.replaceChildren(...(lane.id < 0 ? this.cpuRows(lane) : this.queueRows(lane)));
    }

    caption(number) {
      const { kind, where, lane, who, isAutomatic } = this.game.steps[number];
      if (kind === "end") return "End the program";
      if (kind === "early") return `Read the source of ${where} early`;
      if (lane < 0) return `${isAutomatic ? "Finish" : "Run"} ${where}`;
      return `Run ${who}`;
    }

    // One row for each move of the CPU, with the automatic steps that go on with its line.
    cpuRows(lane) {
      const rows = [];
      for (const number of this.position.stepsOf(lane.id)) {
        if (this.game.steps[number].isAutomatic && rows.length) rows.at(-1).push(number);
        else rows.push([number]);
      }
      const isPending = (row) => row.some((number) => !this.position.done.has(number));
      const next = rows.some(isPending) ? rows.findIndex(isPending) : rows.length;
      const { win, wrongStep } = this.position;
      const size = LINES_BEHIND + LINES_AHEAD;
      const first = Math.max(0, Math.min(next - LINES_BEHIND, rows.length - size));
      const items = rows.slice(first, first + size).flatMap((row, place) => {
        const steps = row.map((number) => this.game.steps[number]);
        let state = first + place < next ? "done" : "later";
        if (first + place === next && !win) state = "next";
        if (row.includes(wrongStep)) state = "wrong";
        const mark = { done: "✓", next: "▶", later: "", wrong: "✗" }[state];
        const does = [...new Set(steps.map((step) => step.does))].join("; ");
        const text = make("span", "", make("code", "", steps[0].source || steps[0].where));
        if (state === "next") text.append(make("small", "", does));
        const line = make("span", "number", String(steps[0].line || ""));
        const item = make("li", state, make("span", "mark", mark), line, text);
        const folded = steps.reduce((sum, step) => sum + step.foldedBefore, 0);
        return folded ? [make("li", "folded", `… ${counted(folded, "call")} not shown`), item] : [item];
      });
      const left = rows.length - first - size;
      return left > 0 ? [...items, make("li", "folded", `… and ${left} more`)] : items;
    }

    // The step that has gone wrong stays in its queue, to be seen.
    queueRows(lane) {
      const { wrongStep } = this.position;
      const wrong = this.game.steps[wrongStep]?.lane === lane.id ? [wrongStep] : [];
      return [...wrong, ...this.position.pendingIn(lane.id)].map((number) => {
        const { kind, does, where } = this.game.steps[number];
        const [state, text] = number === wrongStep ? ["wrong", `✗ ${does}`] : [kind, does];
        return make("li", `queued ${state}`, make("span", "", text), make("small", "", where));
      });
    }

    drawMemory() {
      const { held, changed, wrongCell } = this.position;
      const rows = this.game.cells.map((cell, number) => {
        const [text, by] = cell.versions[held[number]];
        let mark = changed.has(number) ? "● changed" : "";
        if (number === wrongCell) mark = "✗ wrong";
        const cells = cell.memory
          ? [make("td", "", make("span", `kind ${cell.memory}`, cell.memory)), make("th", "", text)]
          : [
              make("td", ""),
              make("td", "", make("code", "", `${cell.label} ${text} `.trimStart()), make("small", "", by)),
            ];
        const state = `${cell.memory ? "block" : ""} ${number === wrongCell ? "wrong" : ""}`;
        return make("tr", state, ...cells, make("td", "flag", mark));
      });
      this.memory.replaceChildren(...rows);
    }
  }

  customElements.define("streamsan-player", Player);
}
