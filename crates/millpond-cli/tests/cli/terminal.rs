//! The live view and colours in tmux, and the shell's completions.

use super::*;

/// A server of its own, with a shell in one window.
struct Tmux(Scene);

impl Tmux {
    fn new() -> Self {
        let tmux = Self(Scene::new());
        tmux.run(&[
            "-f",
            "/dev/null",
            "new-session",
            "-d",
            "-x",
            "100",
            "-y",
            "30",
            "PS1='$ ' bash --norc",
        ]);
        eventually("a prompt", || tmux.text().contains('$'));
        tmux
    }

    fn run(&self, arguments: &[&str]) -> String {
        let mut tmux = Command::new("tmux");
        tmux.arg("-uS").arg(self.0.path("socket")).args(arguments).current_dir(&self.0.0);
        tmux.env_remove("NO_COLOR").env("PYTHON", python()).env("MILLPOND", MILLPOND).succeed().out
    }

    fn press(&self, keys: &[&str]) {
        self.run(&[&["send-keys"], keys].concat());
    }

    /// With what has scrolled away.
    fn text(&self) -> String {
        self.run(&["capture-pane", "-p", "-J", "-S", "-"])
    }

    fn scrolls_all(&self) -> bool {
        let said = self.run(&["display", "-p", "#{e|-:#{pane_height},#{scroll_region_lower}}"]);
        said.trim() == "1"
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        self.run(&["kill-server"]);
    }
}

#[test]
fn the_live_view_leaves_the_programs_output_whole() {
    let tmux = Tmux::new();
    let script = "import os, sys, time
kept, number = [], 0
def remember(): kept.append(b'1' * 50_000)
while not os.path.exists('enough'):
    remember()
    print('line', number, end='', flush=True)
    time.sleep(0.03)
    print(' is whole' if sys.stdout.isatty() else ' is piped')
    number += 1
    while number == 61 and not os.path.exists('resized'):
        remember()
        time.sleep(0.03)
";
    std::fs::write(tmux.0.path("job.py"), script).unwrap();
    tmux.press(&["$MILLPOND why --live $PYTHON job.py", "Enter"]);
    let has_panel = || {
        let text = tmux.text();
        ["resident, peak", "█", "live blocks", "/min at job.py:3 in remember"]
            .iter()
            .all(|part| text.contains(part))
    };
    eventually("a panel", || has_panel() && tmux.text().contains("line 60 "));
    tmux.run(&["resize-window", "-x", "100", "-y", "40"]);
    eventually("a panel at the new bottom", || has_panel() && !tmux.scrolls_all());
    std::fs::write(tmux.0.path("resized"), "").unwrap();
    eventually("more output", || tmux.text().contains("line 80 "));
    std::fs::write(tmux.0.path("enough"), "").unwrap();
    eventually("the verdict", || tmux.text().contains("--html"));

    let text = tmux.text();
    let lines = text.lines().skip_while(|line| !line.starts_with("line 0")).map(str::trim_end);
    let lines = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let expected =
        Vec::from_iter((0..lines.len().max(80)).map(|number| format!("line {number} is whole")));
    assert!(lines == expected && !text.contains('█') && tmux.scrolls_all(), "{text}");
}

#[test]
fn the_live_view_gives_the_terminal_back_when_it_is_suspended_or_interrupted() {
    let tmux = Tmux::new();
    tmux.press(&["$MILLPOND why --live sleep 600", "Enter"]);
    for (keys, words) in [(&["C-z"][..], "Stopped"), (&["C-c"], "ended by signal 2")] {
        eventually("a panel", || !tmux.scrolls_all());
        tmux.press(keys);
        eventually(words, || tmux.text().contains(words));
        assert!(tmux.scrolls_all() && !tmux.text().contains("resident, peak"), "{}", tmux.text());
        tmux.press(&["fg", "Enter"]);
    }
}

#[test]
fn without_a_terminal_the_live_view_is_plain_lines() {
    let said = Scene::new().why(&["--live"], [python()]).args(["-c", LEAK, "6"]).succeed().err;
    let first = said.lines().next().unwrap();
    assert!(first.contains("/min at <string>:4 in remember") && !said.contains('\x1b'), "{said}");
}

#[test]
fn colours_are_for_terminals_that_want_them() {
    let tmux = Tmux::new();
    tmux.0.why(&[], ["sleep", "0.3"]).succeed();
    let report = "$MILLPOND report recording";
    tmux.press(&[&format!("{report}; NO_COLOR=1 {report}; {report} | cat"), "Enter"]);
    eventually("three reports", || tmux.text().matches("All is well").count() == 3);
    let text = tmux.run(&["capture-pane", "-p", "-e", "-S", "-"]);
    let is_bold = text
        .lines()
        .filter(|line| line.contains("All is well"))
        .map(|line| line.contains("\x1b[1m"));
    assert_eq!(Vec::from_iter(is_bold), [true, false, false], "{text}");
}

#[test]
fn bash_completes_commands_and_options() {
    let tmux = Tmux::new();
    tmux.press(&[
        "source <($MILLPOND completions BASH)",
        "Enter",
        "millpond che",
        "Tab",
        "--max-g",
        "Tab",
    ]);
    eventually("a completion", || tmux.text().contains("millpond check --max-growth"));
}

#[test]
fn each_command_has_examples_in_its_help() {
    let help = |words: &[&str]| Command::new(MILLPOND).arg("help").args(words).succeed().out;
    let all = help(&[]);
    let listed = all.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listed
        .take_while(|line| !line.starts_with("  help"))
        .filter_map(|line| line.split_whitespace().next());
    assert!(
        names.inspect(|name| assert!(help(&[name]).contains("Example"), "{name}")).count() >= 7
    );
}
