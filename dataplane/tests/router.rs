//! The router, after any edits, against a naive reading of the spec: filter every match, and sort.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use http::{HeaderMap, HeaderValue};
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;
use propylon_dataplane::router::{Edits, Entry, Request, Router, RuleRank};
use propylon_ir::{Match, Path, TextMatch};

#[derive(Clone, Debug)]
struct Route {
    created: i64,
    hostnames: Vec<String>,
    rules: Vec<Vec<Match>>,
}

#[derive(Debug)]
struct Asked {
    host: &'static str,
    path: &'static str,
    method: &'static str,
    headers: Vec<(&'static str, &'static str)>,
    query: Vec<(&'static str, &'static str)>,
}

/// A route's name, and the index of its rule.
type Winner = (&'static str, usize);

/// Each pattern, with the only paths of `asked` that it matches.
const REGEXES: [(&str, &[&str]); 3] = [
    ("/a/.", &["/a/b", "/a/c"]),
    ("/[ab]", &["/a", "/b"]),
    ("/a.*b", &["/ab", "/a/b", "/a/bb"]),
];

fn pairs(
    values: &'static [&'static str],
) -> impl Strategy<Value = Vec<(&'static str, &'static str)>> {
    let pair = |name| weighted(0.4, select(values).prop_map(move |value| (name, value)));
    [pair("x"), pair("y")].prop_map(|pairs| pairs.into_iter().flatten().collect())
}

fn a_match() -> impl Strategy<Value = Match> {
    let path = prop_oneof![
        2 => select(&["/", "/a", "/a/", "/a/b", "/b"][..]).prop_map(|path| Path::Exact(path.into())),
        5 => select(&["", "/a", "/ab", "/a/b", "/a/b/c", "/b"][..]).prop_map(|path| Path::Prefix(path.into())),
        1 => select(&REGEXES[..]).prop_map(|(pattern, _)| Path::Regex(pattern.into())),
    ];
    let exact = |pairs: Vec<(&str, &str)>| {
        pairs
            .into_iter()
            .map(|(name, value)| (name.into(), TextMatch::Exact(value.into())))
            .collect()
    };
    (
        path,
        weighted(0.3, select(&["GET", "PUT"][..])),
        pairs(&["1"]),
        pairs(&["1"]),
    )
        .prop_map(move |(path, method, headers, query)| Match {
            closed: false,
            path,
            method: method.map(Into::into),
            headers: exact(headers),
            query: exact(query),
            labels: None,
            grpc_method: None,
        })
}

fn a_route() -> impl Strategy<Value = Route> {
    let hostnames = subsequence(
        ["a.b.test", "*.b.test", "*.test"]
            .map(String::from)
            .to_vec(),
        0..3,
    );
    (0..2_i64, hostnames, vec(vec(a_match(), 1..4), 1..5)).prop_map(
        |(created, hostnames, rules)| Route {
            created,
            hostnames,
            rules,
        },
    )
}

fn asked() -> impl Strategy<Value = Asked> {
    let hosts = &[
        "a.b.test",
        "c.a.b.test",
        "b.test",
        "ab.test",
        "test",
        "other",
    ][..];
    let paths = &[
        "/", "/a", "/a/", "/ab", "/a/b", "/a/bb", "/a/c", "/a/b/c/d", "/b", "/c",
    ][..];
    (
        select(hosts),
        select(paths),
        select(&["GET", "PUT"][..]),
        pairs(&["1", "1", "2"]),
        pairs(&["1", "1", "2"]),
    )
        .prop_map(|(host, path, method, headers, query)| Asked {
            host,
            path,
            method,
            headers,
            query,
        })
}

/// The characters of a matching hostname that is no wildcard, and then of any. `None` if none
/// matches.
fn host_rank(route: &Route, host: &str) -> Option<(usize, usize)> {
    let rank = |name: &String| match name.strip_prefix('*') {
        Some(suffix) => (host.ends_with(suffix) && host != suffix).then_some((0, name.len())),
        None => (name == host).then_some((name.len(), name.len())),
    };
    if route.hostnames.is_empty() {
        Some((0, 0))
    } else {
        route.hostnames.iter().filter_map(rank).max()
    }
}

fn path_rank(path: &Path, asked: &str) -> Option<(u8, usize)> {
    match path {
        Path::Exact(path) => (path == asked).then_some((2, 0)),
        Path::Regex(regex) => REGEXES
            .iter()
            .any(|(pattern, paths)| pattern == regex && paths.contains(&asked))
            .then_some((1, regex.len())),
        Path::Prefix(prefix) => format!("{asked}/")
            .starts_with(&format!("{prefix}/"))
            .then_some((0, prefix.len())),
    }
}

fn naively(routes: &BTreeMap<&'static str, Route>, asked: &Asked) -> Option<Winner> {
    let has = |given: &[(&str, &str)], wanted: &[(String, TextMatch)]| {
        wanted.iter().all(|(name, text)| {
            given
                .iter()
                .any(|(n, v)| n == name && *text == TextMatch::Exact((*v).into()))
        })
    };
    let mut candidates = Vec::new();
    for (name, route) in routes {
        for (index, each) in route
            .rules
            .iter()
            .enumerate()
            .flat_map(|(i, rule)| rule.iter().map(move |m| (i, m)))
        {
            if let Some(place) = host_rank(route, asked.host).zip(path_rank(&each.path, asked.path))
                && each
                    .method
                    .as_ref()
                    .is_none_or(|method| method == asked.method)
                && has(&asked.headers, &each.headers)
                && has(&asked.query, &each.query)
            {
                let rank = (
                    place,
                    each.method.is_some(),
                    each.headers.len(),
                    each.query.len(),
                );
                candidates.push((Reverse(rank), route.created, (*name, index)));
            }
        }
    }
    candidates.into_iter().min().map(|(.., winner)| winner)
}

fn by_router(router: &Router<Winner>, asked: &Asked) -> Option<Winner> {
    let headers: HeaderMap = asked
        .headers
        .iter()
        .map(|(name, value)| (name.parse().unwrap(), HeaderValue::from_static(value)))
        .collect();
    let query = asked
        .query
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect::<Vec<_>>()
        .join("&");
    let method = asked.method.parse().unwrap();
    let request = Request {
        host: asked.host,
        path: asked.path,
        query: &query,
        method: &method,
        headers: &headers,
        added: &[],
    };
    router.route(&request).map(|entry| entry.target)
}

fn entries(name: &'static str, route: &Route) -> Vec<Arc<Entry<Winner>>> {
    let entry = |rule, each| {
        let origin = RuleRank {
            created: route.created,
            route: name.into(),
            rule,
        };
        Arc::new(Entry::new(each, origin, (name, rule)).unwrap())
    };
    route
        .rules
        .iter()
        .enumerate()
        .flat_map(|(rule, all)| all.iter().map(move |each| entry(rule, each)))
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 200, ..ProptestConfig::default() })]
    #[test]
    fn the_router_agrees_with_a_naive_reading_of_the_spec(
        changes in vec((select(&["p", "q", "r", "s", "t"][..]), weighted(0.85, a_route())), 1..10),
        requests in vec(asked(), 40),
    ) {
        let (mut routes, mut router) = (BTreeMap::<_, Route>::new(), Router::default());
        for (name, route) in changes {
            let (earlier_routes, earlier_router) = (routes.clone(), router.clone());
            let mut edits = Edits::default();
            if let Some(old) = routes.remove(name) {
                edits.remove(&old.hostnames, &name.into());
            }
            if let Some(route) = route {
                edits.add(&route.hostnames, &entries(name, &route));
                routes.insert(name, route);
            }
            router.apply(edits);
            for asked in &requests {
                prop_assert_eq!(by_router(&router, asked), naively(&routes, asked), "{:?}", asked);
                // A request that holds the last snapshot sees nothing of the change.
                prop_assert_eq!(by_router(&earlier_router, asked), naively(&earlier_routes, asked));
            }
        }
    }
}

/// Few enough that patterns, paths and headers often have them in common.
const WORDS: [&str; 6] = ["/a", "/A", "/ab", "/b", "b", "/"];

fn a_pattern() -> impl Strategy<Value = String> {
    const FORMS: [&str; 9] = [
        "W", "W", "(W)", "(?:W)?", "(W)+", "(?i:W)", "(W|/b)", ".*W", "W[^/]*",
    ];
    let part = (select(&FORMS[..]), select(&WORDS[..]));
    vec(part.prop_map(|(form, word)| form.replace('W', word)), 1..4).prop_map(|all| all.concat())
}

fn headers(count: std::ops::Range<usize>) -> impl Strategy<Value = Vec<(String, String)>> {
    vec((0..24, 0..2), count).prop_map(|all: Vec<(i32, i32)>| {
        let named = all
            .iter()
            .map(|(name, value)| (format!("x-{name}"), value.to_string()));
        named.collect::<BTreeMap<_, _>>().into_iter().collect()
    })
}

fn one_of_many() -> impl Strategy<Value = Match> {
    let path = prop_oneof![a_pattern().prop_map(Path::Regex), Just(Path::default())];
    let exact = |(name, value)| (name, TextMatch::Exact(value));
    (path, headers(0..3), headers(0..2)).prop_map(move |(path, headers, query)| Match {
        path,
        headers: headers.into_iter().map(exact).collect(),
        query: query.into_iter().map(exact).collect(),
        ..Match::default()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 40, ..ProptestConfig::default() })]
    #[test]
    fn a_host_with_many_regexes_and_headers_chooses_as_trying_each_of_them_would(
        matches in vec(one_of_many(), 20..100),
        requests in vec((vec(select(&WORDS[..]), 1..5), headers(0..16), headers(0..16)), 40),
    ) {
        let rules = matches.into_iter().map(|each| vec![each]).collect();
        let all = entries("many", &Route { created: 0, hostnames: Vec::new(), rules });
        let mut edits = Edits::default();
        edits.add(&[], &all);
        let mut router = Router::default();
        router.apply(edits);
        for (words, headers, query) in requests {
            let (added, sent) = headers.split_at(headers.len() / 2);
            let sent = sent.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            let names: Vec<_> = added.iter().map(|(name, _)| name.to_uppercase()).collect();
            let added = names.iter().zip(added).map(|(name, (_, value))| (&**name, value.as_bytes()));
            let query: Vec<_> = query.iter().map(|(name, value)| format!("{name}={value}")).collect();
            let request = Request {
                host: "test",
                path: &format!("/{}", words.concat().trim_start_matches('/')),
                query: &query.join("&"),
                method: &http::Method::GET,
                headers: &sent.collect(),
                added: &added.collect::<Vec<_>>(),
            };
            let matching = all.iter().filter(|entry| entry.misses(&request).is_empty());
            let best = matching.min_by(|a, b| a.compare(b).0);
            let chosen = router.route(&request);
            prop_assert_eq!(chosen.map(|entry| entry.target), best.map(|entry| entry.target));
        }
    }
}
