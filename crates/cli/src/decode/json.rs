//! A record as one line of JSON.

use std::borrow::Cow;
use std::path::Path;

use lanescope_print::stream::Value;
use lanescope_print::{Detail, Number, Record};
use serde::Serialize;

const VERSION: u32 = 1;

#[derive(Serialize)]
struct Line<'a> {
    version: u32,
    kind: &'static str,
    block: Option<[u32; 3]>,
    thread: Option<[u32; 3]>,
    text: Cow<'a, str>,
    #[serde(flatten)]
    fields: Option<Fields<'a>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Fields<'a> {
    Call { format: Cow<'a, str>, arguments: Vec<Scalar<'a>> },
    Tensor { name: Cow<'a, str>, dtype: String, shape: &'a [u64], values: Vec<Scalar<'a>>, file: Option<Cow<'a, str>> },
    Timestamp { label: Cow<'a, str>, ticks: u64 },
    Dropped { count: u64 },
}

#[derive(Serialize)]
#[serde(untagged)]
enum Scalar<'a> {
    Signed(i64),
    Unsigned(u64),
    Float(f64),
    Text(Cow<'a, str>),
}

fn scalar(value: Value) -> Scalar {
    match value {
        Value::Number(Number::Signed(value)) => Scalar::Signed(value),
        Value::Number(Number::Unsigned(value)) => Scalar::Unsigned(value),
        Value::Number(Number::Float(value)) if value.is_finite() => Scalar::Float(value),
        // JSON has no NaN or infinity.
        Value::Number(Number::Float(value)) => Scalar::Text(value.to_string().to_lowercase().into()),
        Value::String(text) => Scalar::Text(String::from_utf8_lossy(text)),
    }
}

/// Appends the record to `out`. For a tensor that was saved, `file` is its path.
pub fn write(record: &Record, file: Option<&Path>, out: &mut Vec<u8>) -> serde_json::Result<()> {
    let text = String::from_utf8_lossy;
    let fields = match record.detail {
        Detail::Print(values) | Detail::Assert(values) => {
            values.map(|values| Fields::Call { format: text(values.format), arguments: values.map(scalar).collect() })
        }
        Detail::Error => None,
        Detail::Tensor(tensor) => Some(Fields::Tensor {
            name: text(tensor.name),
            dtype: tensor.element.name(),
            shape: tensor.shape,
            values: tensor.values().map(Value::Number).map(scalar).collect(),
            file: file.map(Path::to_string_lossy),
        }),
        Detail::Timestamp { label, ticks } => Some(Fields::Timestamp { label: text(label), ticks }),
        Detail::Dropped(count) => Some(Fields::Dropped { count }),
    };
    let kind = record.detail.category().map_or("dropped", |category| category.name());
    let block = record.origin.block;
    let thread = record.origin.thread;
    serde_json::to_writer(&mut *out, &Line { version: VERSION, kind, block, thread, text: text(record.text), fields })?;
    out.push(b'\n');
    Ok(())
}
