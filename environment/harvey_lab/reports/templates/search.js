// Finds words in a rendered document and marks them. Places are offsets into its text, which marking does not change.

const QUOTATION = new RegExp([
  /“([^“”]{3,900})”|"([^"\n]{3,900})"|«([^«»]{3,900})»|`([^`\n]{3,900})`/,
  // An apostrophe within a word neither opens nor closes.
  /(?<![\p{L}\p{N}])['‘](?=\S)((?:[^'‘’\n]|(?<=\p{L})['’](?=\p{L})){3,900})['’](?![\p{L}\p{N}])/u,
  /([$€£]\d+(?:[,.]\d+)+|(?<![\d.])\d+(?:\.\d+)?%)/,
].map((part) => part.source).join("|"), "gu");
const OMISSION = /\.{3}|…|\. \. \.|\[[^\]]{0,24}\]/;
const MARKUP = /\{(?:\+\+|--|==)|(?:\+\+|--|==)\}(?:\[[^\]]*\])?|<\/?u>|\*|\b[A-Z]{1,3}\d+: /g;
const MOST_MATCHES = 1000;

const blank = (text) => " ".repeat(text.length);
// İ is the one letter whose lower case is longer.
const lower = (text) => text.replaceAll("İ", "i").toLowerCase();
// A figure keeps its own signs, so that $2,500 is not found in $2,500,000, nor 5% in 5 days.
const onlyWords = (text) => text.replace(/(?:(?!(?<=\d)[,.]\d|[$€£]\d|(?<=\d)%)[^\p{L}\p{N}])+/gu, blank);

// Labels of our own, such as an author's name, are `.aside`, and no part of the text.
function textNodes(root) {
  const nodes = [];
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) if (!walker.currentNode.parentNode.classList.contains("aside")) nodes.push(walker.currentNode);
  return nodes;
}

// One way to read a document: the text of some of its nodes, with the way back to places in the whole.
class Reading {
  constructor(nodes, without) {
    let [from, to] = [0, 0];
    this.pieces = nodes.flatMap((node) => {
      from += node.length;
      return without && node.parentNode.closest(without) ? [] : [{ text: node.data, end: (to += node.length), shift: from - to }];
    });
    this.text = lower(this.pieces.map((piece) => piece.text).join(""));
    this.words = onlyWords(this.text);
  }

  // `text` is `this.text` or `this.words`, which have the same offsets.
  places(pattern, text, fits = () => true) {
    const places = [];
    let piece = 0;
    const inWhole = (offset) => {
      while (this.pieces[piece].end <= offset) piece += 1;
      return offset + this.pieces[piece].shift;
    };
    for (const { 0: found, index } of text.matchAll(pattern)) {
      if (fits(index, index + found.length) && places.push([inWhole(index), inWhole(index + found.length - 1) + 1]) === MOST_MATCHES) break;
    }
    return places;
  }

  findWords(quote) {
    const words = onlyWords(lower(quote)).trim().replace(/[$.]/g, "\\$&");
    const apart = (at) => !/^[a-z\d][a-z\d,.]$|^[,.]\d$/.test(this.words.slice(Math.max(0, at - 1), at + 1));
    return words ? this.places(new RegExp(words.replace(/ +/g, " +"), "g"), this.words, (start, end) => apart(start) && apart(end)) : [];
  }

  // Every stretch must be there, each after the one before: a quotation that is half invented is not found.
  findStretches(stretches) {
    const places = [];
    for (const stretch of stretches) {
      const place = this.findWords(stretch).find(([start]) => start >= (places.at(-1)?.[1] ?? 0));
      if (!place) return [];
      places.push(place);
    }
    return places;
  }
}

class Searchable {
  // The places that are highlighted for good.
  quoted = new Set();

  constructor(element) {
    this.element = element;
    const nodes = textNodes(element);
    // A redline is also quoted, and searched for, as it would read once accepted, or as it was.
    const others = element.querySelector("ins, del, .comment") ? ["del, .comment", "ins, .comment"] : [];
    this.readings = [null, ...others].map((without) => new Reading(nodes, without));
  }

  // As typed, but for case, spacing and the curl of quotation marks.
  find(query) {
    const literal = lower(query.trim()).replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
    if (!literal) return [];
    const pattern = new RegExp(literal.replace(/\s+/g, "\\s+").replace(/['‘’]/g, "['‘’]").replace(/["“”]/g, '["“”]'), "g");
    return [...new Map(this.readings.flatMap((reading) => reading.places(pattern, reading.text))).entries()];
  }

  // Word for word, whatever the punctuation and markup. If it is not there whole, the stretches between its omissions.
  findQuotation(quote) {
    const bare = quote.replace(MARKUP, "").replaceAll("<br>", " ");
    const stretches = bare.split(OMISSION).filter((each) => onlyWords(each).trim());
    const isElided = OMISSION.test(bare) && stretches.some((each) => each.trim().length >= 12);
    for (const reading of this.readings) {
      for (const places of [reading.findWords(quote), bare === quote ? [] : reading.findWords(bare), isElided ? reading.findStretches(stretches) : []]) {
        if (places.length > 0) return places;
      }
    }
    return [];
  }

  // For each place, in the document's order, the <mark>s that cover it.
  mark(places, attributes) {
    const nodes = textNodes(this.element);
    let [position, offset] = [0, 0];
    return places.toSorted((a, b) => a[0] - b[0]).map(([start, end]) => {
      const marks = [];
      while (position < nodes.length && offset < end) {
        const node = nodes[position];
        const size = Math.min(node.length, (offset < start ? start : end) - offset);
        if (size < node.length) nodes[position] = node.splitText(size);
        else position += 1;
        if (offset >= start && node.data.replaceAll("\n", "")) {
          const mark = make("mark", attributes);
          node.replaceWith(mark);
          mark.append(node);
          marks.push(mark);
        }
        offset += size;
      }
      return marks;
    }).filter((marks) => marks.length > 0);
  }
}
