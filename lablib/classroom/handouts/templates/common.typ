// The look that the handouts share. Strings from `data` are shown as they are: never `eval` one.

#let data = json(bytes(sys.inputs.data))

#let accent = rgb("#004a75")
#let soft = luma(75)
#let hairline = 0.4pt + luma(150)
#let tint = luma(244)
#let course = data.at("course", default: "GPU Memory Lab")
#let margin = (x: 16mm, top: 15mm, bottom: 18mm)

#let mono(size, ..style, body) = text(font: "DejaVu Sans Mono", size: size, ..style, body)
#let tag(body, fill: accent) = mono(7.5pt, weight: "bold", tracking: 0.06em, fill: fill, upper(body))
#let small(body) = text(size: 9pt, fill: soft, body)

#let joined(..parts) = parts.pos().filter(part => part not in (none, "")).join(" · ")

// A word that may be wider than a line gets places to break at: after its punctuation, if any.
#let long-word = regex("[^\\s\u{200b}]{36,}")
#let breakable(string) = string.replace(long-word, word => {
  let zws = str(sym.zws)
  let chopped(run) = run.text.clusters().chunks(8).map(array.join).join(zws)
  word.text.replace(regex("[.(\\[/_,=]\\b"), mark => mark.text + zws).replace(long-word, chopped)
})

#let document-of(title, body) = {
  set document(title: title, author: if course == "" { () } else { course }, date: none)
  set text(font: ("Libertinus Serif", "DejaVu Sans"), lang: "en", hyphenate: false)
  set raw(theme: "code.tmTheme")
  show raw: set text(font: ("DejaVu Sans Mono", "DejaVu Sans"))
  show long-word: word => breakable(word.text)
  body
}

#let handout(title, footer: none, margin: margin, body) = {
  show: document-of.with(title)
  set text(size: 10.5pt)
  set par(leading: 0.55em, spacing: 0.85em)
  set page(paper: sys.inputs.paper, margin: margin, footer: if footer != none {
    context small[#box(footer) #h(1fr) #counter(page).display("1 of 1", both: true)]
  })
  show heading.where(level: 1): set text(size: 22pt)
  show heading.where(level: 2): set text(size: 12.5pt, fill: accent)
  show heading: set block(above: 1.1em, below: 0.65em)
  body
}

#let shortened(string, longest) = {
  let letters = string.clusters()
  if letters.len() > longest { letters.slice(0, longest - 1).join() + "…" } else { string }
}

// A formula sits on the line. Any other image shrinks to the room that it has.
#let illustration(part) = {
  let (width, height) = part.ems.map(size => size * 1em)
  let drawn = image.with(part.image, alt: part.text)
  if "depth" in part {
    box(baseline: part.depth * 1em, drawn(width: width))
  } else {
    let fitted = layout(room => {
      let (width, height) = (width.to-absolute(), height.to-absolute())
      drawn(width: width * calc.min(1, room.width / width, 330pt / height))
    })
    if height < 2em and width < 10em { box(fitted) } else { block(fitted) }
  }
}

#let styles = (em: emph, strong: strong, strike: strike, sub: sub, super: super)

#let spans(parts) = for part in parts {
  let shown = if "image" in part { illustration(part) } else if "code" in part.styles {
    raw(breakable(part.text))
  } else { part.text }
  for style in part.styles.dedup().filter(style => style in styles) {
    shown = styles.at(style)(shown)
  }
  if "link" in part { link(part.link, text(fill: accent, shown)) } else [#shown]
}

// No column is narrower than its longest word. Those that do not fit go into a further table.
#let columns-of(item, room) = {
  let inset = 0.5em.to-absolute()
  let width(parts) = measure(spans(parts)).width + 2 * inset + 0.1pt
  let words(part) = if "image" in part {
    (if "depth" in part { part } else { (text: "picture", styles: ()) },)
  } else { breakable(part.text).split(regex("[\\s\u{200b}]")).map(w => part + (text: w + ".")) }
  let sizes = range(item.rows.first().len()).map(x => {
    let cells = item.rows.map(row => row.at(x))
    let least = calc.max(2 * inset, ..cells.flatten().map(words).flatten().map(w => width((w,))))
    (calc.min(least, room), calc.max(least, ..cells.map(width)))
  })
  let least(group) = group.map(x => sizes.at(x).first()).sum()
  let groups = ((0,),)
  for x in range(1, sizes.len()) {
    if least((..groups.last(), x)) <= room { groups.last().push(x) } else {
      groups.push(if least((0, x)) <= room { (0, x) } else { (x,) })
    }
  }
  groups.map(group => {
    let wanted = group.map(x => sizes.at(x).last() - sizes.at(x).first()).sum() + 0.01pt
    let share = calc.min(1, (room - least(group)) / wanted)
    group.map(x => (x, sizes.at(x).first() * (1 - share) + sizes.at(x).last() * share))
  })
}

#let tabulated(item) = text(size: 0.9em, layout(room => for group in columns-of(item, room.width) {
  let rows = item.rows.map(row => group.map(((x, _)) => {
    let cell = row.at(x)
    table.cell(breakable: cell.map(part => part.text.len()).sum(default: 0) > 200, spans(cell))
  }))
  if item.headed { rows.first() = (table.header(..rows.first()),) }
  table(
    columns: group.map(array.last),
    inset: (x: 0.5em, y: 0.36em),
    stroke: (x: none, y: hairline),
    ..rows.join(),
  )
}))

#let verbatim(string) = block(width: 100%, fill: tint, inset: 0.4em, radius: 2pt, {
  raw(breakable(string), block: true)
})

#let prose(blocks) = for item in blocks {
  if item.kind == "list" {
    let kind = if item.start == none { list } else { enum.with(start: item.start) }
    kind(indent: 0.5em, tight: false, ..item.items.map(prose))
  } else if item.kind == "table" {
    tabulated(item)
  } else if item.kind == "code" {
    verbatim(item.text)
  } else if item.kind == "quote" {
    block(stroke: (left: 2pt + luma(180)), inset: (left: 0.7em, y: 0.2em), prose(item.blocks))
  } else if item.kind == "heading" {
    block(sticky: true, strong(spans(item.spans)))
  } else {
    block(spans(item.spans))
  }
}

// `lines` are (number, text) pairs. A long line wraps, and goes on further in than it began.
#let listing(lines, changed: (), size: 7.8pt, numbers: 6.5pt, gap: 0.26em) = if lines.len() > 0 {
  set text(size: size)
  set par(leading: 2 * gap)
  show raw: set text(size: size)
  let digits = calc.max(2, ..lines.map(line => str(line.first()).len()))
  show raw: code => block(width: 100%, fill: tint, inset: (y: 0.4em), radius: 2pt, grid(
    columns: ((digits + 1.6) * 0.61 * numbers, 1fr),
    inset: (y: gap),
    fill: (_, y) => if lines.at(y).first() in changed { luma(218) },
    ..for ((number, source), line) in lines.zip(code.lines) {
      let mark = if number in changed { strong("+") } else { sym.space.nobreak }
      let gutter = text(size: numbers, fill: soft, baseline: (size - numbers) * 0.6)[#number#mark]
      let indent = calc.min(source.len() - source.trim(at: start).len() + 4, 32) * 0.602 * size
      let wrapped = grid.cell(breakable: source.len() > 400, par(hanging-indent: indent, line.body))
      if source.trim() == "" { (none, none) } else { (align(right, gutter), wrapped) }
    },
  ))
  raw(lines.map(line => breakable(line.last())).join("\n"), lang: "python", block: true)
}

#let choice(option, ticked) = {
  let cross = if ticked {
    place(line(start: (15%, 15%), end: (85%, 85%), stroke: 0.12em))
    place(line(start: (15%, 85%), end: (85%, 15%), stroke: 0.12em))
  }
  let square = box(width: 0.9em, height: 0.9em, baseline: 0.14em, stroke: 0.065em, cross)
  par(hanging-indent: 1.35em)[#square#h(0.45em)#if ticked { strong(option) } else { option }]
}

#let choices(options, ticked: none) = block({
  set par(leading: 0.7em)
  for option in options {
    box(choice(option, option == ticked))
    h(1.8em, weak: true)
    sym.zws
  }
})

// A figure's pieces, each `scale` times its size.
#let pieces(figure, scale) = {
  let drawn((file, inches), alt) = image(file, alt: alt, width: calc.min(inches, 7) * 1in * scale)
  figure.pieces.enumerate().map(((index, piece)) => block(width: 100%, breakable: false, {
    set block(spacing: 0pt)
    if index > 0 and figure.columns != none { drawn(figure.columns, none) }
    drawn(piece, if index == 0 { figure.alt })
  }))
}

#let banner(kind, lab) = {
  block(below: 3mm, tag(joined(course, kind)))
  heading(level: 1, lab.title)
  block(above: 3mm, text(size: 13pt, style: "italic", spans(lab.question)))
}
