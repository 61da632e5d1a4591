//! An object store in memory, on loopback. It speaks the part of the XML API that S3 and Google
//! Cloud Storage share, and takes the conditions of both. It checks no signature.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use axum::body::Bytes;
use axum::http::{HeaderMap, Method, Uri};
use axum::response::Response;

#[derive(Default)]
pub struct Contents {
    /// By bucket and key, as in `state/fleet/a.json`, each with its generation.
    pub objects: BTreeMap<String, (u64, Vec<u8>)>,
    pub ignores_conditions: bool,
    /// Each conditional write takes effect, and is answered with a server error.
    pub loses_replies: bool,
    pub denies_everything: bool,
    generation: u64,
}

pub struct ObjectServer {
    pub url: String,
    contents: Arc<Mutex<Contents>>,
    _runtime: tokio::runtime::Runtime,
}

impl ObjectServer {
    pub fn start() -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let contents = Arc::<Mutex<Contents>>::default();
        let shared = Arc::clone(&contents);
        let handle = async move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
            shared.lock().unwrap().answer(&method, &uri, &headers, &body)
        };
        runtime.spawn(axum::serve(listener, axum::Router::new().fallback(handle)).into_future());
        Self { url, contents, _runtime: runtime }
    }

    pub fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap()
    }

    /// The arguments of a backend, one to a line, for `path` in the bucket `state`.
    pub fn arguments(&self, backend: &str, path: &str) -> String {
        let url = &self.url;
        match backend {
            "s3" => format!(
                "bucket = \"state\"\nkey = \"{path}\"\nregion = \"us-east-1\"\naccess_key = \"a\"\n\
                 secret_key = \"a-secret-key\"\nendpoints = {{ s3 = \"{url}\" }}\n"
            ),
            _ => format!(
                "bucket = \"state\"\nprefix = \"{path}\"\naccess_token = \"a-secret-key\"\n\
                 storage_custom_endpoint = \"{url}/storage/v1/\"\n"
            ),
        }
    }
}

fn reply(status: u16, body: impl Into<Vec<u8>>) -> Response {
    let body: Vec<u8> = body.into();
    Response::builder()
        .status(status)
        .header("content-length", body.len())
        .body(body.into())
        .unwrap()
}

fn versioned(mut reply: Response, generation: u64) -> Response {
    let headers = reply.headers_mut();
    headers.insert("etag", format!("\"{generation}\"").parse().unwrap());
    headers.insert("x-goog-generation", generation.into());
    headers.insert("last-modified", "Thu, 01 Jan 2026 00:00:00 GMT".parse().unwrap());
    reply
}

impl Contents {
    pub fn put(&mut self, path: &str, bytes: impl Into<Vec<u8>>) {
        self.generation += 1;
        self.objects.insert(path.to_owned(), (self.generation, bytes.into()));
    }

    fn answer(&mut self, method: &Method, uri: &Uri, headers: &HeaderMap, body: &[u8]) -> Response {
        let path = percent_encoding::percent_decode_str(uri.path()).decode_utf8().unwrap();
        let path = path.trim_matches('/');
        if self.denies_everything {
            return reply(403, "<Error><Code>AccessDenied</Code></Error>");
        }
        if !path.contains('/') {
            return self.list(path, uri.query().unwrap_or_default());
        }
        match (method.as_str(), self.objects.get(path)) {
            ("PUT", found) => {
                let generation = found.map_or(0, |(generation, _)| *generation);
                let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap());
                let expected = header("x-goog-if-generation-match").or(header("if-match"));
                let expected = expected.or(header("if-none-match").and(Some("0")));
                let holds =
                    expected.is_none_or(|text| text.trim_matches('"') == generation.to_string());
                if !holds && !self.ignores_conditions {
                    return reply(412, "<Error><Code>PreconditionFailed</Code></Error>");
                }
                self.put(path, body);
                if self.loses_replies {
                    reply(500, "")
                } else {
                    versioned(reply(200, ""), self.generation)
                }
            }
            (_, None) => reply(404, "<Error><Code>NoSuchKey</Code></Error>"),
            ("DELETE", Some(_)) => {
                self.objects.remove(path);
                reply(204, "")
            }
            (_, Some((generation, bytes))) => versioned(reply(200, bytes.clone()), *generation),
        }
    }

    fn list(&self, bucket: &str, query: &str) -> Response {
        let query: BTreeMap<_, _> = url::form_urlencoded::parse(query.as_bytes()).collect();
        let prefix = query.get("prefix").cloned().unwrap_or_default();
        let mut entries = BTreeSet::new();
        for (path, (generation, bytes)) in &self.objects {
            let Some(rest) = path.strip_prefix(&format!("{bucket}/{prefix}")) else { continue };
            entries.insert(match rest.split_once('/') {
                Some((folder, _)) if query.contains_key("delimiter") => {
                    format!("<CommonPrefixes><Prefix>{prefix}{folder}/</Prefix></CommonPrefixes>")
                }
                _ => format!(
                    "<Contents><Key>{prefix}{rest}</Key><Size>{}</Size><ETag>\"{generation}\"</ETag>\
                     <LastModified>2026-01-01T00:00:00Z</LastModified></Contents>",
                    bytes.len()
                ),
            });
        }
        reply(200, format!("<ListBucketResult>{}</ListBucketResult>", String::from_iter(entries)))
    }
}
