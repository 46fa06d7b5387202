use maud::{Markup, html};
use millpond_explain::words::size;
use millpond_explain::{Contest, Entrant, Figure, Spread};

use crate::{phrases, printable};

const WIDTH: f64 = 960.0;
const LEFT: f64 = 110.0;
const CURVES_TOP: f64 = 70.0;
const CURVES_HEIGHT: f64 = 240.0;
const BARS_TOP: f64 = 380.0;
const LINE: f64 = 24.0;
/// Okabe and Ito's, which the colour-blind can tell apart.
const COLOURS: [&str; 7] =
    ["#777777", "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9"];

/// An SVG picture: memory over time in each allocator's median run, and a bar for each figure.
pub fn plot(contest: &Contest) -> String {
    let entrants = Vec::from_iter(contest.finishers().zip(COLOURS.into_iter().cycle()));
    let most = |figure| {
        contest.finishers().map(|entrant| entrant.spread(figure).most).fold(1e-9, f64::max)
    };
    let advice = printable(&contest.advice().sentences.join(" "));
    let (advice, advice_top) =
        (textwrap::wrap(&advice, 135), BARS_TOP + LINE * (entrants.len() + 1) as f64);
    let (height, column) = (advice_top + 18.0 * advice.len() as f64, (WIDTH - LEFT) / 4.0);
    let picture = html! {
        svg xmlns="http://www.w3.org/2000/svg" viewBox={ "0 0 " (WIDTH) " " (height) } width=(WIDTH)
            font-family="system-ui, sans-serif" font-size="13" fill="#222" {
            rect width="100%" height="100%" fill="#fff" {}
            text x="16" y="28" font-size="17" font-weight="600" { (printable(&phrases::command(&contest.command))) }
            text x=(LEFT) y=(CURVES_TOP - 12.0) font-weight="600" { "memory over time, in the median run" }
            (curves(&entrants, most(Figure::Seconds), most(Figure::Peak)))
            @for (at, figure) in Figure::ALL.into_iter().enumerate() {
                g transform={ "translate(" (LEFT + column * at as f64) " " (BARS_TOP) ")" } {
                    text y="-14" font-weight="600" { (figure.name()) }
                    (bars(&entrants, figure, (column - 90.0) / most(figure)))
                }
            }
            @for (at, (entrant, colour)) in entrants.iter().enumerate() {
                text x=(LEFT - 10.0) y=(BARS_TOP + LINE * at as f64 + 12.0) text-anchor="end" fill=(colour) font-weight="600" {
                    (printable(&entrant.name))
                }
            }
            @for (at, line) in advice.iter().enumerate() {
                text x="16" y=(advice_top + 18.0 * at as f64) { (line) }
            }
        }
    };
    picture.into_string() + "\n"
}

fn curves(entrants: &[(&Entrant, &str)], seconds: f64, bytes: f64) -> Markup {
    let x = |share: f64| LEFT + share * (WIDTH - LEFT - 40.0);
    let y = |share: f64| CURVES_TOP + (1.0 - share) * CURVES_HEIGHT;
    let points = |entrant: &Entrant| {
        let mut trials = Vec::from_iter(&entrant.trials);
        trials.sort_by(|one, other| one.seconds.total_cmp(&other.seconds));
        let point = |&(ms, held): &(u64, u64)| {
            format!("{:.1},{:.1} ", x(ms as f64 / 1000.0 / seconds), y(held as f64 / bytes))
        };
        String::from_iter(trials[trials.len() / 2].curve.iter().map(point))
    };
    html! {
        @for share in [0.0, 0.25, 0.5, 0.75, 1.0] {
            line x1=(x(0.0)) x2=(x(1.0)) y1=(y(share)) y2=(y(share)) stroke="#e2e2e2" {}
            text x=(LEFT - 10.0) y=(y(share) + 4.0) text-anchor="end" { (size((bytes * share) as u64)) }
            text x=(x(share)) y=(y(0.0) + 18.0) text-anchor="middle" { (Figure::Seconds.show(seconds * share)) }
        }
        @for (entrant, colour) in entrants {
            polyline points=(points(entrant)) fill="none" stroke=(colour) stroke-width="2" stroke-linejoin="round" {}
        }
    }
}

/// A bar is the median, and the line across its end is the range.
fn bars(entrants: &[(&Entrant, &str)], figure: Figure, scale: f64) -> Markup {
    html! {
        @for (at, (entrant, colour)) in entrants.iter().enumerate() {
            @let (Spread { least, median, most }, top) = (entrant.spread(figure), LINE * at as f64);
            rect y=(top) width=(median * scale) height="16" fill=(colour) {}
            line x1=(least * scale) x2=(most * scale) y1=(top + 8.0) y2=(top + 8.0) stroke="#222" stroke-width="2" {}
            text x=(most * scale + 6.0) y=(top + 12.0) { (figure.show(median)) }
        }
    }
}
