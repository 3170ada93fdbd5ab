//! Operations, laid out for a terminal.

use std::time::Duration;

use comfy_table::{Table, presets};

use crate::admin::Listing;
use crate::engine::{Kind, LeftRunning, Outcome, Spelled, printable};
use crate::store::View;

const BAR: usize = 10;

pub fn listing(Listing { total, operations }: &Listing) -> String {
    if operations.is_empty() {
        return "no operations\n".to_owned();
    }
    let head =
        ["ID", "UPSTREAM", "KIND", "ACTION", "RESOURCE", "BUDGET USED", "STATE"].map(String::from);
    let rows = operations.iter().map(|view| {
        let state = match view.outcome {
            Some(outcome) if !view.left_running.is_empty() => {
                format!("{}, LEFT RUNNING", outcome.as_str())
            }
            Some(outcome) => outcome.as_str().to_owned(),
            None => printable(view.last_state.as_deref().unwrap_or("open"), 60),
        };
        let kind = or_dash(view.kind.map(Kind::as_str));
        [
            view.id.clone(),
            view.upstream.clone(),
            kind,
            or_dash(view.action.as_deref()),
            or_dash(view.resource.as_deref()),
            used(view),
            state,
        ]
    });
    let mut text = columns([head].into_iter().chain(rows));
    if *total > operations.len() {
        text += &format!("and {} more\n", total - operations.len());
    }
    let orphans = operations.iter().flat_map(|view| {
        view.left_running
            .iter()
            .map(|left| [format!("  {}", view.id), view.upstream.clone(), orphan(left)])
    });
    match columns(orphans) {
        none if none.is_empty() => text,
        orphans => {
            format!("{text}\nLeft running upstream, as far as the proxy has seen:\n{orphans}")
        }
    }
}

pub fn operation(view: &View) -> String {
    let fields = [
        ("id", Some(view.id.clone())),
        ("key", Some(view.key.clone())),
        ("upstream", Some(view.upstream.clone())),
        ("kind", view.kind.map(|kind| kind.as_str().into())),
        ("action", view.action.clone()),
        ("resource", view.resource.clone()),
        ("outcome", Some(view.outcome.map_or("open", Outcome::as_str).into())),
        ("started", Some(view.started.clone())),
        ("deadline", view.deadline.clone()),
        ("budget used", Some(used(view))),
        ("setting", view.setting.clone()),
        ("last state", view.last_state.clone()),
        ("task", view.task.clone()),
    ];
    let fields = fields
        .into_iter()
        .chain(view.left_running.iter().map(|left| ("left running", Some(orphan(left)))));
    let text = columns(fields.filter_map(|(name, value)| Some([name.to_owned(), value?])));
    let timeline = view.timeline.iter().flatten().map(|entry| {
        let [action, resource, detail] = [&entry.action, &entry.resource, &entry.detail]
            .map(|it| it.clone().unwrap_or_default());
        [entry.at.clone(), action, resource, entry.event.clone(), detail]
    });
    match columns(timeline) {
        none if none.is_empty() => text,
        timeline => format!("{text}\n{timeline}"),
    }
}

/// `[###-------] 55s of 3m`
fn used(view: &View) -> String {
    let spell = |seconds: f64| Spelled(Duration::from_secs(seconds.round() as u64));
    let Some((used, budget)) = view.used_seconds.zip(view.budget_seconds) else {
        return format!("{}, no budget", spell(view.elapsed_seconds));
    };
    let filled = ((used / budget * BAR as f64) as usize).min(BAR);
    format!("[{:-<BAR$}] {} of {}", "#".repeat(filled), spell(used), spell(budget))
}

fn orphan(LeftRunning { resource, task }: &LeftRunning) -> String {
    task.as_ref().map_or(resource.to_string(), |task| format!("{resource}, task {task}"))
}

fn or_dash(text: Option<&str>) -> String {
    text.unwrap_or("-").to_owned()
}

fn columns<const N: usize>(rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .add_rows(rows.map(|row| row.map(|cell| printable(&cell, 600))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.lines().map(|line| format!("{}\n", line.trim_end())).collect()
}
