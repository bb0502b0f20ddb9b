//! HTTP requests, described as the recordings describe them.

use std::io::{Cursor, Write};
use std::net::SocketAddr;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

pub const CONFIGS: &str = "/nacos/v1/cs/configs";

#[derive(Clone)]
pub struct Http {
    address: SocketAddr,
    client: Client<HttpConnector, Full<Bytes>>,
}

pub struct Answer {
    pub status: u16,
    pub headers: http::HeaderMap,
    pub body: Bytes,
}

impl Answer {
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body)
            .unwrap_or_else(|_| panic!("not JSON: {} {}", self.status, self.text()))
    }
}

fn pairs(object: &Value) -> impl Iterator<Item = (&String, String)> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    object.as_object().into_iter().flatten().map(move |(name, value)| (name, text(value)))
}

fn form(object: &Value) -> String {
    pairs(object)
        .map(|(name, value)| format!("{name}={}&", utf8_percent_encode(&value, NON_ALPHANUMERIC)))
        .collect()
}

pub fn zipped(entries: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in entries {
        zip.start_file(name.as_ref(), zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(content.as_ref()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

pub fn unzipped(bytes: &[u8]) -> Vec<(String, String)> {
    let mut zip = zip::ZipArchive::new(Cursor::new(bytes)).unwrap();
    let count = zip.len();
    let entry = |index| {
        let file = zip.by_index(index).unwrap();
        (String::from_utf8(file.name_raw().to_vec()).unwrap(), std::io::read_to_string(file).unwrap())
    };
    (0..count).map(entry).collect()
}

impl Http {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, client: Client::builder(TokioExecutor::new()).build_http() }
    }

    /// Takes `method`, `path`, `query`, `headers`, and a body: `form`, `json`, or else `upload`.
    pub async fn send(&self, request: &Value, upload: Option<&[u8]>) -> Answer {
        let (content_type, body) = match (request.get("json"), upload) {
            (Some(json), _) => ("application/json", json.to_string().into_bytes()),
            (_, Some(file)) => {
                let head = b"--cut-here\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a.zip\"\r\n\r\n";
                ("multipart/form-data; boundary=cut-here", [head, file, b"\r\n--cut-here--\r\n"].concat())
            }
            _ => ("application/x-www-form-urlencoded", form(&request["form"]).into_bytes()),
        };
        let uri = format!(
            "http://{}{}?{}",
            self.address,
            request["path"].as_str().unwrap_or(CONFIGS),
            form(&request["query"])
        );
        let head = http::Request::builder()
            .method(request["method"].as_str().unwrap())
            .uri(uri)
            .header("content-type", content_type);
        let head =
            pairs(&request["headers"]).fold(head, |head, (name, value)| head.header(name, value.as_bytes()));
        let (head, body) = self.client.request(head.body(body.into()).unwrap()).await.unwrap().into_parts();
        Answer {
            status: head.status.as_u16(),
            headers: head.headers,
            body: body.collect().await.unwrap().to_bytes(),
        }
    }

    /// A call to v1's path for configs.
    pub async fn configs(&self, method: &str, params: Value) -> Answer {
        self.send(&json!({"method": method, if method == "POST" { "form" } else { "query" }: params}), None)
            .await
    }

    pub async fn publish(&self, data_id: &str, content: &str) -> Answer {
        self.configs("POST", json!({"dataId": data_id, "group": "G", "content": content})).await
    }

    pub async fn read(&self, data_id: &str) -> Answer {
        self.configs("GET", json!({"dataId": data_id, "group": "G"})).await
    }

    pub async fn get(&self, path: &str, query: Value) -> Answer {
        self.send(&json!({"method": "GET", "path": path, "query": query}), None).await
    }

    /// Their md5s, by address.
    pub async fn listeners(&self, data_id: &str) -> Value {
        let answer = self.get(&format!("{CONFIGS}/listener"), json!({"dataId": data_id, "group": "G"})).await;
        answer.json()["lisentersGroupkeyStatus"].take()
    }

    pub async fn poll(&self, records: &str) -> Answer {
        let (path, headers) = (format!("{CONFIGS}/listener"), json!({"Long-Pulling-Timeout": "30000"}));
        self.send(&json!({"method": "POST", "path": path, "headers": headers, "form": {"Listening-Configs": records}}), None).await
    }
}
