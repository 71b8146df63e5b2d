//! A line on standard output for each request or stream.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Write};
use std::slice::EscapeAscii;
use std::sync::OnceLock;

use propylon_ir::{self as ir, TemplatePart, Variable};

use super::access_record::{AccessRecord, milliseconds, truncate};
use super::{LogWriter, Metrics, json_line};

static WRITER: OnceLock<LogWriter> = OnceLock::new();

/// Gives the value of a variable in one request.
pub(crate) type Lookup<'a> = dyn Fn(&Variable) -> Option<Cow<'a, [u8]>> + 'a;

/// The fields that a policy adds, by name.
pub(crate) type CustomFields<'a> = BTreeMap<&'a str, String>;

/// A listener's log.
pub(crate) struct AccessLog {
    is_text: bool,
    share: u32,
    fields: Vec<(String, Vec<TemplatePart>)>,
    /// One of those fields has a variable.
    pub needs_variables: bool,
}

/// Waits a moment for the lines that are queued, before the process ends.
pub(crate) fn finish() {
    if let Some(writer) = WRITER.get() {
        writer.finish();
    }
}

impl AccessLog {
    /// A field is left out if it has a variable that only a newer controller knows.
    pub fn new(spec: &ir::AccessLog) -> Self {
        let mut fields = Vec::new();
        for (name, text) in &spec.fields {
            if let Ok(parts) = ir::parse_template(text) {
                fields.push((name.clone(), parts));
            }
        }
        let mut parts = fields.iter().flat_map(|(_, parts)| parts);
        Self {
            is_text: spec.text == Some(true),
            share: spec.share.unwrap_or(ir::ALL),
            needs_variables: parts.any(|part| matches!(part, TemplatePart::Variable(_))),
            fields,
        }
    }

    /// Returns the policy's fields, if the record is among those that are logged.
    pub fn sample(
        &self,
        record: &AccessRecord<'_>,
        lookup: &Lookup<'_>,
    ) -> Option<CustomFields<'_>> {
        self.is_sampled(record).then(|| self.render_fields(lookup))
    }

    pub fn write(
        &self,
        record: &AccessRecord<'_>,
        custom: &CustomFields<'_>,
        gateway: &str,
        metrics: &Metrics,
    ) {
        let Ok(mut line) = self.format(record, custom, gateway) else {
            metrics.lost_lines.inc();
            return;
        };
        line.push(b'\n');
        let writer = WRITER.get_or_init(|| LogWriter::new(io::stdout()));
        writer.offer(&line, Some(&metrics.lost_lines));
    }

    /// The proxy's own failures are always logged, unless nothing is.
    fn is_sampled(&self, record: &AccessRecord<'_>) -> bool {
        let is_failure =
            record.reason.is_some() && record.status.is_none_or(|status| status >= 500);
        self.share > 0 && (is_failure || fastrand::u32(..ir::ALL) < self.share)
    }

    /// A field that comes out empty is left out.
    fn render_fields(&self, lookup: &Lookup<'_>) -> CustomFields<'_> {
        let mut rendered = CustomFields::new();
        for (name, parts) in &self.fields {
            let mut value = String::new();
            for part in parts {
                match part {
                    TemplatePart::Text(text) => value.push_str(text),
                    TemplatePart::Variable(variable) => {
                        let bytes = lookup(variable).unwrap_or_default();
                        value.push_str(truncate(&String::from_utf8_lossy(&bytes)));
                    }
                }
            }
            if !value.is_empty() {
                rendered.insert(name, value);
            }
        }
        rendered
    }

    fn format(
        &self,
        record: &AccessRecord<'_>,
        custom: &CustomFields<'_>,
        gateway: &str,
    ) -> io::Result<Vec<u8>> {
        let mut line = Vec::with_capacity(768);
        if self.is_text {
            let duration_ms = milliseconds(record.duration);
            write_combined(&mut line, record)?;
            write!(
                line,
                " gateway={gateway} scheme={} port={} duration_ms={duration_ms}",
                record.scheme, record.port
            )?;
            write_named(&mut line, record, custom)?;
        } else {
            let custom = custom.iter().map(|(name, value)| (*name, value.as_str()));
            json_line::write(&mut line, gateway, record, custom);
        }
        Ok(line)
    }
}

/// Writes the fields of nginx's combined format.
fn write_combined(line: &mut Vec<u8>, record: &AccessRecord<'_>) -> io::Result<()> {
    write!(
        line,
        r#"{} - {} [{}] "{} {} {}" {} {} "-" "{}""#,
        record
            .client
            .map_or("-".into(), |client| client.to_string()),
        escape_word(record.user.filter(|user| !user.is_empty())),
        record.began().strftime("%d/%b/%Y:%H:%M:%S +0000"),
        escape(record.method),
        escape(record.path),
        escape(record.protocol),
        record.status.unwrap_or_default(),
        record.bytes.unwrap_or_default(),
        escape(record.user_agent),
    )
}

/// Writes each optional field that is set, as `name=value`.
fn write_named(
    line: &mut Vec<u8>,
    record: &AccessRecord<'_>,
    custom: &CustomFields<'_>,
) -> io::Result<()> {
    write_text(line, "host", record.host)?;
    write_text(line, "reason", record.reason)?;
    write_text(line, "route", record.route)?;
    write_text(line, "rule", record.rule)?;
    write_text(line, "backend", record.backend)?;
    write_value(line, "endpoint", record.endpoint)?;
    write_value(line, "retries", record.retries)?;
    write_text(line, "request_id", record.request_id)?;
    write_text(line, "trace_id", record.trace_id)?;
    write_text(line, "client_identity", record.client_identity)?;
    write_value(line, "backend_status", record.backend_status)?;
    write_value(line, "backend_duration_ms", record.backend_duration_ms)?;
    write_value(line, "request_bytes", record.request_bytes)?;
    write_value(line, "grpc_status", record.grpc_status)?;
    for (name, value) in custom {
        write_text(line, name, Some(value))?;
    }
    Ok(())
}

fn write_text(line: &mut Vec<u8>, name: &str, text: Option<&str>) -> io::Result<()> {
    write_value(line, name, text.map(|text| escape_word(Some(text))))
}

fn write_value(line: &mut Vec<u8>, name: &str, value: Option<impl Display>) -> io::Result<()> {
    match value {
        Some(value) => write!(line, " {name}={value}"),
        None => Ok(()),
    }
}

fn escape(text: Option<&str>) -> EscapeAscii<'_> {
    text.unwrap_or("-").as_bytes().escape_ascii()
}

/// Escapes spaces too, for a value that has no quotes around it.
fn escape_word(text: Option<&str>) -> String {
    escape(text).to_string().replace(' ', "\\x20")
}
