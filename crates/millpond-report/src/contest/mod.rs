//! `compare`'s result, as text, as JSON and as a plot.

mod plot;

use console::Style;
use millpond_explain::{Contest, Entrant, Figure, Spread};
use serde_json::{Value, json};

pub use plot::plot;

use crate::phrases;
use crate::screen::Screen;

pub fn text(contest: &Contest) -> String {
    let (mut screen, bold) = (Screen::default(), Style::new().bold());
    let runs = contest.finishers().map(|entrant| entrant.trials.len()).min().unwrap_or(0);
    let command = phrases::command(&contest.command);
    screen.paragraph(
        "",
        &format!("`{command}`: the median of {runs} on each, and half their range."),
    );
    screen.line("");
    let width =
        contest.entrants.iter().map(|entrant| entrant.name.chars().count()).max().unwrap_or(0);
    let row = |name: &str, cells: [String; 4]| {
        format!("  {name:width$}{}", cells.map(|cell| format!("{cell:>19}")).concat())
    };
    screen.styled(&bold, &row("", Figure::ALL.map(|figure| format!("{}      ", figure.name()))));
    for entrant in contest.finishers() {
        let cells = Figure::ALL.map(|figure| {
            let Spread { least, median, most } = entrant.spread(figure);
            let share = format!("±{:.0}%", 50.0 * (most - least) / median.max(f64::MIN_POSITIVE));
            format!("{} {share:5}", figure.show(median))
        });
        screen.line(&row(&entrant.name, cells));
    }
    screen.line("");
    for Entrant { name, failure, .. } in &contest.entrants {
        failure.iter().for_each(|why| screen.paragraph("", &format!("Left out: {name}. {why}")));
    }
    let advice = contest.advice();
    screen.paragraph("", &advice.sentences.join(" "));
    if let Some(choice) = advice.choice.filter(|choice| !choice.launcher.is_empty()) {
        screen.line("");
        screen.styled(&bold, &format!("  {} COMMAND", choice.launcher));
    }
    screen.finish()
}

pub fn json(contest: &Contest) -> String {
    let entrant = |entrant: &Entrant| {
        let spread = |figure: Figure| {
            let Spread { least, median, most } =
                entrant.trials.first().map(|_| entrant.spread(figure))?;
            let runs = Vec::from_iter(entrant.trials.iter().map(|trial| figure.of(trial)));
            Some(json!({"median": median, "least": least, "most": most, "runs": runs}))
        };
        let [seconds, peak, last, faults] = Figure::ALL.map(spread);
        json!({
            "name": entrant.name,
            "library": entrant.library,
            "failure": entrant.failure,
            "seconds": seconds,
            "peak": peak,
            "final": last,
            "page_faults": faults,
        })
    };
    let advice = contest.advice();
    let whole: Value = json!({
        "version": 1,
        "command": contest.command,
        "allocators": Vec::from_iter(contest.entrants.iter().map(entrant)),
        "recommended": advice.choice.map(|choice| &choice.name),
        "advice": advice.sentences.join(" "),
    });
    format!("{whole:#}\n")
}
