//! Nodes on one database, started and broken by hand.

use std::sync::Arc;

use confstorm_loadgen::live::free_port_pair;
use serde_json::json;
use tempfile::TempDir;

use super::eventually;
use super::process::Server;

pub struct Cluster {
    pub nodes: Vec<Server>,
    url: String,
    ports: Vec<u16>,
    settings: Vec<String>,
}

impl Cluster {
    /// It returns once the nodes know one another, unless the settings take their peers away.
    pub async fn start(url: &str, count: usize, settings: &[&str]) -> Self {
        let ports = (0..count).map(|_| free_port_pair().unwrap()).collect();
        let settings = settings.iter().map(ToString::to_string).collect();
        let mut cluster = Self { nodes: Vec::new(), url: url.to_owned(), ports, settings };
        cluster.nodes =
            (0..count).map(|node| cluster.launch(node, Arc::new(TempDir::new().unwrap()))).collect();
        for node in 0..count {
            eventually(async || cluster.conditions(node).await.iter().all(|condition| condition == "UP"))
                .await;
        }
        cluster
    }

    fn launch(&self, node: usize, directory: Arc<TempDir>) -> Server {
        let peers: Vec<_> = self.ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
        Server::launch(directory, |command| {
            command.args(["--port", &self.ports[node].to_string()]).env("CONFSTORM_PEERS", peers.join(","));
            command.env("CONFSTORM_DATABASE", &self.url).env("CONFSTORM_ADMIN_PASSWORD", "pw");
            command.args(self.settings.iter().flat_map(|setting| ["--set", setting]))
        })
    }

    pub fn kill(&mut self, node: usize) {
        let _ = self.nodes[node].process.0.kill();
        self.nodes[node].process.0.wait().unwrap();
    }

    pub fn restart(&mut self, node: usize) {
        self.kill(node);
        self.nodes[node] = self.launch(node, self.nodes[node].directory.clone());
    }

    /// The members' states as this node sees them, its own first.
    pub async fn conditions(&self, node: usize) -> Vec<String> {
        let login = json!({"username": "nacos", "password": "pw"});
        let members = self.nodes[node].http().get("/nacos/v1/core/cluster/nodes", login).await.json();
        members["data"]
            .as_array()
            .unwrap()
            .iter()
            .map(|member| member["state"].as_str().unwrap().to_owned())
            .collect()
    }
}
