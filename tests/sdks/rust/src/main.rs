//! Puts the Rust SDK behind the line protocol of `../scenario.py`.

use std::env::var;
use std::error::Error;
use std::sync::Arc;

use nacos_sdk::api::config::{ConfigChangeListener, ConfigResponse, ConfigService, ConfigServiceBuilder};
use nacos_sdk::api::error::Error::ConfigNotFound;
use nacos_sdk::api::props::ClientProps;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let props = ClientProps::new().server_addr(var("SERVER")?);
    let builder = match var("USERNAME")?.as_str() {
        "" => ConfigServiceBuilder::new(props),
        user => ConfigServiceBuilder::new(props.auth_username(user).auth_password(var("PASSWORD")?))
            .enable_auth_plugin_http(),
    };
    let client = builder.build().await?;
    for line in std::io::stdin().lines() {
        match call(&client, &line?.split(' ').collect::<Vec<_>>()).await {
            Ok(content) => say("ok", &content),
            Err(error) => say("error", &error.to_string()),
        }
    }
    Ok(())
}

async fn call(client: &ConfigService, words: &[&str]) -> Result<String, Box<dyn Error>> {
    let (id, group) = (words[1].to_owned(), "DEFAULT_GROUP".to_owned());
    let content = String::from_utf8(hex::decode(words[2])?)?;
    let done = match words[0] {
        "get" => {
            return match client.get_config(id, group).await {
                Err(ConfigNotFound(_)) => Ok(String::new()),
                found => Ok(found?.content().clone()),
            };
        }
        "publish" => client.publish_config(id, group, content, None).await?,
        "cas" => client.publish_config_cas(id, group, content, None, words[3].to_owned()).await?,
        "delete" => client.remove_config(id, group).await?,
        "listen" => client.add_listener(id, group, Arc::new(Reporter)).await.map(|()| true)?,
        verb => panic!("cannot {verb}"),
    };
    if done { Ok(String::new()) } else { Err("returned false".into()) }
}

struct Reporter;

impl ConfigChangeListener for Reporter {
    fn notify(&self, config: ConfigResponse) {
        say("changed", config.content());
    }
}

fn say(kind: &str, text: &str) {
    println!("{kind} {}", hex::encode(text));
}
