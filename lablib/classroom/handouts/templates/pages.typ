// Deals whole blocks out to pages, so that no heading is stranded and no page is left nearly empty.

#import "common.typ": margin

#let gap = 6mm

#let page-room() = (
  width: page.width - 2 * margin.x,
  height: page.height - margin.top - margin.bottom - 1mm,
)

#let height-of(body) = measure(block(width: page-room().width, body)).height

// The fewest pages, and among those the most evenly filled, as (start, end, spare) for each page.
// `shares` say how well each block can use spare height. A block that is taller than a page has
// a page to itself, and runs on from there.
#let paginate(heights, shares: none, room: auto, gap: gap) = {
  let room = if room == auto { page-room().height } else { room }
  let best = ((cost: 0, pages: ()),)
  for end in range(1, heights.len() + 1) {
    let ways = ()
    for start in range(end) {
      let spare = room - heights.slice(start, end).sum() - gap * (end - start - 1)
      if spare >= 0pt or end - start == 1 {
        let spare = calc.max(spare, 0pt)
        let share = if shares == none { 1 } else { shares.slice(start, end).sum() }
        ways.push((
          cost: best.at(start).cost + 100 + calc.pow(spare / room, 2) / share,
          pages: best.at(start).pages + ((start, end, spare),),
        ))
      }
    }
    best.push(ways.sorted(key: way => way.cost).first())
  }
  best.last().pages
}

#let one-page(bodies) = {
  pagebreak(weak: true)
  for body in bodies { block(width: 100%, above: gap, below: gap, body) }
}
