//! A line of the access log as JSON. Nearly every request of a production gateway has one, and
//! serde takes several times as long over its names, addresses and time.

use std::cell::RefCell;
use std::io::Write;
use std::net::{IpAddr, SocketAddr};

use jiff::Timestamp;

use super::access_record::{AccessRecord, milliseconds};

pub(super) fn write<'a>(
    line: &mut Vec<u8>,
    gateway: &str,
    record: &AccessRecord<'_>,
    custom: impl Iterator<Item = (&'a str, &'a str)>,
) {
    line.extend_from_slice(br#"{"time":"#);
    record.began().write(line);
    field(line, "gateway", Some(gateway));
    field(line, "client", record.client);
    field(line, "client_identity", record.client_identity);
    field(line, "user", record.user);
    field(line, "scheme", Some(record.scheme));
    field(line, "port", Some(record.port));
    field(line, "method", record.method);
    field(line, "host", record.host);
    field(line, "path", record.path);
    field(line, "protocol", record.protocol);
    field(line, "status", record.status);
    field(line, "grpc_status", record.grpc_status);
    field(line, "reason", record.reason);
    field(line, "request_bytes", record.request_bytes);
    field(line, "bytes", record.bytes);
    field(line, "route", record.route);
    field(line, "rule", record.rule);
    field(line, "backend", record.backend);
    field(line, "endpoint", record.endpoint);
    field(line, "backend_status", record.backend_status);
    field(line, "backend_duration_ms", record.backend_duration_ms);
    field(line, "retries", record.retries);
    field(line, "request_id", record.request_id);
    field(line, "trace_id", record.trace_id);
    field(line, "user_agent", record.user_agent);
    field(line, "duration_ms", Some(milliseconds(record.duration)));
    for (name, value) in custom {
        line.push(b',');
        name.write(line);
        line.push(b':');
        value.write(line);
    }
    line.push(b'}');
}

#[inline]
fn field(line: &mut Vec<u8>, name: &'static str, value: Option<impl JsonValue>) {
    if let Some(value) = value {
        line.extend_from_slice(b",\"");
        line.extend_from_slice(name.as_bytes());
        line.extend_from_slice(b"\":");
        value.write(line);
    }
}

/// Writing to a vector cannot fail.
trait JsonValue {
    fn write(self, line: &mut Vec<u8>);
}

impl JsonValue for &str {
    #[allow(
        clippy::needless_bitwise_bool,
        reason = "without branches, the compiler can look at many bytes at once"
    )]
    fn write(self, line: &mut Vec<u8>) {
        let needs_escapes = self.bytes().fold(false, |found, byte| {
            found | (byte < b' ') | (byte == b'"') | (byte == b'\\')
        });
        if needs_escapes {
            _ = serde_json::to_writer(line, self);
        } else {
            line.push(b'"');
            line.extend_from_slice(self.as_bytes());
            line.push(b'"');
        }
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl JsonValue for $type {
            fn write(self, line: &mut Vec<u8>) {
                _ = serde_json::to_writer(line, &self);
            }
        }
    )*};
}

numbers!(u8, u16, u32, usize, f64);

impl JsonValue for IpAddr {
    fn write(self, line: &mut Vec<u8>) {
        let Self::V4(address) = self else {
            _ = write!(line, r#""{self}""#);
            return;
        };
        for (before, octet) in b"\"...".iter().zip(address.octets()) {
            line.push(*before);
            octet.write(line);
        }
        line.push(b'"');
    }
}

impl JsonValue for SocketAddr {
    fn write(self, line: &mut Vec<u8>) {
        if self.is_ipv6() {
            _ = write!(line, r#""{self}""#);
            return;
        }
        self.ip().write(line);
        // The port goes inside the quotes.
        line.pop();
        line.push(b':');
        self.port().write(line);
        line.push(b'"');
    }
}

impl JsonValue for Timestamp {
    fn write(self, line: &mut Vec<u8>) {
        thread_local! {
            /// The last time that was written, in milliseconds and as text.
            static LAST: RefCell<(i64, Vec<u8>)> = const { RefCell::new((i64::MIN, Vec::new())) };
        }
        LAST.with_borrow_mut(|(millisecond, text)| {
            if *millisecond != self.as_millisecond() {
                *millisecond = self.as_millisecond();
                text.clear();
                _ = write!(text, r#""{self:.3}""#);
            }
            line.extend_from_slice(text);
        });
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use propylon_ir::ACCESS_LOG_FIELDS;
    use serde_json::{Value, json};

    use super::*;

    fn parsed(record: &AccessRecord<'_>, custom: &[(&str, &str)]) -> Value {
        let mut line = Vec::new();
        write(&mut line, "", record, custom.iter().copied());
        assert!(!line.contains(&b'\n'));
        serde_json::from_slice(&line).unwrap()
    }

    #[test]
    fn any_text_and_any_address_can_be_read_back() {
        for character in (0..=0x80).chain([0xe9, 0x2028]).filter_map(char::from_u32) {
            let text = format!("a{character}z");
            let record = AccessRecord {
                path: Some(&text),
                ..AccessRecord::default()
            };
            let line = parsed(&record, &[(&text, &text)]);
            assert_eq!([&line["path"], &line[&text]], [&json!(text); 2]);
        }
        for endpoint in ["10.0.200.1:80", "[2001:db8::1]:8443"] {
            let address: SocketAddr = endpoint.parse().unwrap();
            let record = AccessRecord {
                client: Some(address.ip()),
                endpoint: Some(address),
                ..AccessRecord::default()
            };
            let line = parsed(&record, &[]);
            assert_eq!(line["client"], address.ip().to_string());
            assert_eq!(line["endpoint"], endpoint);
        }
    }

    #[test]
    fn no_policy_can_take_the_name_of_a_standard_field() {
        let text = Some("");
        // It names every field, so that a new one must be added here.
        let record = AccessRecord {
            client: Some([127, 0, 0, 1].into()),
            client_identity: text,
            user: text,
            scheme: "",
            port: 0,
            method: text,
            host: text,
            path: text,
            protocol: text,
            status: Some(0),
            grpc_status: text,
            reason: text,
            cause: text,
            request_bytes: Some(0),
            bytes: Some(0),
            duration: Duration::ZERO,
            route: text,
            rule_index: Some(0),
            rule: text,
            backend: text,
            endpoint: Some(([127, 0, 0, 1], 0).into()),
            backend_status: Some(0),
            backend_duration_ms: Some(0.0),
            retries: Some(0),
            request_id: text,
            trace_id: text,
            user_agent: text,
        };
        for name in parsed(&record, &[]).as_object().unwrap().keys() {
            assert!(ACCESS_LOG_FIELDS.contains(&name.as_str()), "{name}");
        }
    }
}
