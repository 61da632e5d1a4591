//! RFC 3339 timestamps, and durations such as `1h30m`.

use jiff::SignedDuration;
use jiff::civil::DateTime;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::Offset;

use super::Param::Text;
use super::{Call, Fault, Function, Outcome, function};
use crate::eval::Number;

pub const FUNCTIONS: &[Function] = &[
    function("formatdate", &[Text, Text], |call| {
        Ok(format_date(call.text(0), &timestamp(call, 1)?)?.into())
    }),
    function("plantimestamp", &[], |call| {
        let time = call.evaluator.borrow().scope.planned_at().ok_or("there is no plan here")?;
        Ok(time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string().into())
    }),
    function("timeadd", &[Text, Text], |call| {
        let duration = duration(call.text(1))
            .ok_or_else(|| Fault::at(1, "a duration such as \"1h30m\" is required"))?;
        let Time { local, offset } = timestamp(call, 0)?;
        let local = local.checked_add(duration).map_err(|error| error.to_string())?;
        Ok(format_date("YYYY-MM-DD'T'hh:mm:ssZ", &Time { local, offset })?.into())
    }),
    function("timecmp", &[Text, Text], |call| {
        let (a, b) = (timestamp(call, 0)?, timestamp(call, 1)?);
        let order = a.local.duration_since(b.local).cmp(&a.offset.duration_since(b.offset));
        Ok((order as i64).into())
    }),
];

/// The library's own instants end a day short of `9999-12-31`, which people write for "never".
struct Time {
    local: DateTime,
    offset: Offset,
}

fn timestamp(call: &Call, index: usize) -> Outcome<Time> {
    let parse = |text: &str| {
        let (local, seconds) = match text.strip_suffix('Z') {
            Some(local) => (local, 0),
            None => {
                let (local, zone) = text.split_at_checked(text.len().checked_sub(6)?)?;
                (local, jiff::fmt::strtime::parse("%:z", zone).ok()?.offset()?.seconds())
            }
        };
        // The library reads all of ISO 8601 and leap seconds, which is more than Terraform does.
        let shape: String =
            local.chars().take(20).map(|c| if c.is_ascii_digit() { '0' } else { c }).collect();
        if shape.trim_end_matches('.') != "0000-00-00T00:00:00" || local.get(17..19)? == "60" {
            return None;
        }
        Some(Time { local: local.parse().ok()?, offset: Offset::from_seconds(seconds).ok()? })
    };
    parse(call.text(index))
        .ok_or_else(|| Fault::at(index, "a timestamp such as \"2026-01-31T09:00:00Z\" is required"))
}

fn duration(text: &str) -> Option<SignedDuration> {
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    let mut total = Number::from(0);
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    while rest != "0" || total != Number::from(0) {
        let (amount, after) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        let nanoseconds: i64 = match unit {
            "ns" => 1,
            "us" | "µs" | "μs" => 1_000,
            "ms" => 1_000_000,
            "s" => 1_000_000_000,
            "m" => 60_000_000_000,
            "h" => 3_600_000_000_000,
            _ => return None,
        };
        total =
            total.add(&amount.parse::<Number>().ok()?.multiply(&nanoseconds.into()).ok()?).ok()?;
        rest = after;
        if rest.is_empty() {
            break;
        }
    }
    let magnitude: i64 = total.fixed(0).parse().ok()?;
    Some(SignedDuration::from_nanos(if text.starts_with('-') { -magnitude } else { magnitude }))
}

fn format_date(mut rest: &str, time: &Time) -> Result<String, String> {
    let mut fields = BrokenDownTime::from(time.local);
    fields.set_offset(Some(time.offset));
    let mut result = String::new();
    while let Some(first) = rest.chars().next() {
        if let Some(quoted) = rest.strip_prefix('\'') {
            rest = literal(quoted, &mut result)?;
        } else if first.is_ascii_alphabetic() {
            let (token, after) = rest.split_at(rest.find(|c| c != first).unwrap_or(rest.len()));
            let format = field(token, time.offset == Offset::UTC)?;
            result += &fields.to_string(format).map_err(|error| error.to_string())?;
            rest = after;
        } else {
            result.push(first);
            rest = &rest[first.len_utf8()..];
        }
    }
    Ok(result)
}

/// Copies quoted text, in which `''` is a quote, and returns what follows it.
fn literal<'a>(mut rest: &'a str, result: &mut String) -> Result<&'a str, String> {
    if let Some(after) = rest.strip_prefix('\'') {
        result.push('\'');
        return Ok(after);
    }
    loop {
        let (text, after) = rest.split_once('\'').ok_or("a quote is not closed")?;
        *result += text;
        let Some(more) = after.strip_prefix('\'') else { return Ok(after) };
        result.push('\'');
        rest = more;
    }
}

fn field(token: &str, is_utc: bool) -> Result<&'static str, String> {
    Ok(match token {
        "YYYY" => "%Y",
        "YY" => "%y",
        "MMMM" => "%B",
        "MMM" => "%b",
        "MM" => "%m",
        "M" => "%-m",
        "DD" => "%d",
        "D" => "%-d",
        "EEEE" => "%A",
        "EEE" => "%a",
        "hh" => "%H",
        "h" => "%-H",
        "HH" => "%I",
        "H" => "%-I",
        "AA" => "%p",
        "aa" => "%P",
        "mm" => "%M",
        "m" => "%-M",
        "ss" => "%S",
        "s" => "%-S",
        "Z" if is_utc => "Z",
        "ZZZ" if is_utc => "UTC",
        "Z" | "ZZZZZ" => "%:z",
        "ZZZ" | "ZZZZ" => "%z",
        _ => return Err(format!("`{token}` is not a date field; put text in single quotes")),
    })
}
