// What the judge read, as documents that can be searched, and that a verdict's quotations lead into.

class Reader {
  raw = false;
  matches = [];
  current = 0;
  // Whatever gave `matches`, so that they can be found again in another view.
  finder = null;
  pages = new Map();

  // `reveal` brings the reader onto the screen, where it is not beside the verdicts.
  constructor(row, detail, reveal) {
    Object.assign(this, { row, reveal, judgedChanges: detail.changesShown, changes: detail.changesShown });
    const reply = detail.reply ? [{ name: "Reply", status: "ok", text: detail.reply }] : [];
    this.files = [...reply, ...detail.deliverables];
    this.scroller = make("div", { class: "scroller", tabindex: 0, role: "region", "aria-label": "What the judge read" });
    this.key = make("p", { class: "key" });
    this.element = make("div", { class: "reader" }, this.toolbar(), this.key, this.scroller);
    this.draw();
  }

  toolbar() {
    const button = (label, title, click) => make("button", { type: "button", title, "aria-label": title, click }, label);
    this.search = make("input", {
      type: "search",
      placeholder: "Search ( / )",
      "aria-label": "Search the text",
      input: () => this.highlight(this.search.value ? (page) => page.find(this.search.value) : null),
      keydown: (event) => event.key === "Enter" && this.goTo(this.current + (event.shiftKey ? -1 : 1)),
    });
    this.tally = make("span", { class: "tally", role: "status" });
    const option = (changes, label) => new Option(label + (changes === this.judgedChanges ? ", as judged" : ""), changes);
    this.view = make("select", { "aria-label": "Tracked changes", input: () => this.redraw({ changes: this.view.value === "true" }) },
      option(true, "Changes shown"), option(false, "Changes accepted"));
    this.rawButton = make("button", { type: "button", click: () => this.redraw({ raw: !this.raw }) }, "Raw text");
    const jump = ({ target }) => {
      this.showFile(target.value);
      target.selectedIndex = 0;
    };
    return make("div", { class: "toolbar" },
      make("span", { class: "finder" }, this.search, this.tally,
        button("‹", "Previous match", () => this.goTo(this.current - 1)), button("›", "Next match", () => this.goTo(this.current + 1))),
      this.files.length > 1 && make("select", { "aria-label": "Go to a file", input: jump }, new Option("Go to file", ""), this.files.map(({ name }) => new Option(name))),
      this.files.some((file) => file.accepted) && this.view,
      this.rawButton);
  }

  page(file, changes = this.changes, raw = this.raw) {
    const [text] = (!changes && file.accepted) || file.text;
    const key = JSON.stringify([file.name, raw, text === file.text[0]]);
    if (!this.pages.has(key)) {
      const body = raw ? make("pre", {}, sourceOf(text)) : renderDocument(text, file.name);
      this.pages.set(key, new Searchable(make("div", { class: "paper" }, body)));
    }
    return this.pages.get(key);
  }

  draw() {
    this.view.value = this.changes;
    this.rawButton.setAttribute("aria-pressed", this.raw);
    this.sections = this.files.map((file) => {
      const [text, cut] = (!this.changes && file.accepted) || file.text;
      return make("article", {},
        make("h3", {}, file.name, " ", file.status !== "ok" && chip(file.status, "bad")),
        file.problem && fine(file.problem),
        file.hidden_chars > 0 && fine(`${count(file.hidden_chars)} hidden characters were kept from the judge.`),
        text && this.page(file).element,
        cut > 0 && [leftOut(this.row, "work.json", `${count(cut)} more characters`), cutHint(this.row)]);
    });
    this.scroller.replaceChildren(...this.sections);
    const has = (selector) => this.scroller.querySelector(selector) !== null;
    this.key.replaceChildren();
    fill(this.key, {}, [
      has("ins, del") && [["inserted", "Inserted", "ins"], ["deleted", "Deleted", "del"]].map(([kind, label, tag]) =>
        make("span", { class: kind }, label, make("span", { class: `author by-${tag}` }, "who"))),
      has(".comment") && [make("span", { class: "anchored" }, "Commented on"), make("span", { class: "remark" }, "Comment")],
    ]);
  }

  // Another view of the same text, at the same match or about the same place.
  redraw(view) {
    const share = this.scroller.scrollTop / this.scroller.scrollHeight;
    Object.assign(this, view).draw();
    this.scroller.scrollTop = share * this.scroller.scrollHeight;
    this.highlight(this.finder, this.current);
  }

  highlight(finder, first = 0) {
    for (const mark of this.matches.flat()) mark.replaceWith(...mark.childNodes);
    this.finder = finder;
    this.matches = !finder ? [] : this.files.flatMap((file) => {
      const page = this.page(file);
      return page.mark(finder(page, file), { class: "found" });
    });
    this.tally.textContent = finder ? "Not found" : "";
    this.goTo(first);
  }

  goTo(position) {
    const total = this.matches.length;
    if (total === 0) return;
    for (const mark of this.matches[this.current] ?? []) mark.classList.remove("current");
    this.current = (position + total) % total;
    for (const mark of this.matches[this.current]) mark.classList.add("current");
    this.tally.textContent = `${count(this.current + 1)} of ${count(total)}${total >= MOST_MATCHES ? "+" : ""}`;
    this.matches[this.current][0].scrollIntoView({ block: "center", inline: "nearest" });
  }

  showFile(name, changes = this.changes) {
    this.reveal();
    if (changes !== this.changes) this.redraw({ changes });
    this.sections[this.files.findIndex((file) => file.name === name)]?.scrollIntoView();
  }

  // A link to `quote` in the files named, or in any; or null if it is not there. `label` is what the link says.
  // With `title`, the quotation's first place is highlighted from the start, and names that as its cause.
  link(quote, { files = [], changes = this.judgedChanges, label = quote, title = "" } = {}) {
    const finder = (page, file) => (files.length === 0 || files.includes(file.name) ? page.findQuotation(quote) : []);
    const pages = this.files.map((file) => [this.page(file, changes, false), file]);
    const [page, places] = pages.map(([each, file]) => [each, finder(each, file)]).find(([, found]) => found.length > 0) ?? [];
    if (!page) return null;
    if (title && !page.quoted.has(String(places[0]))) {
      page.quoted.add(String(places[0]));
      page.mark([places[0]], { class: "quoted", title });
    }
    const click = () => {
      this.reveal();
      this.search.value = "";
      if (changes !== this.changes) Object.assign(this, { changes }).draw();
      this.highlight(finder);
    };
    // Not a <button>, which cannot wrap with the sentence around it.
    const keydown = (event) => event.key === "Enter" && click();
    return make("span", { class: "quote", role: "link", tabindex: 0, title: "Show in the deliverable", click, keydown }, label);
  }

  // `text`, with each quotation or figure that the deliverable holds as a link to it.
  linkQuotations(text, options) {
    const nodes = [];
    let done = 0;
    for (const match of text.matchAll(QUOTATION)) {
      const link = this.link(match.slice(1).find(Boolean), { ...options, label: match[0] });
      if (!link) continue;
      nodes.push(text.slice(done, match.index), link);
      done = match.index + match[0].length;
    }
    return [nodes, text.slice(done)];
  }
}
