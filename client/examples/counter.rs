//! Watches a counter, and adds one to it by compare and swap. Start a server first:
//!
//! ```sh
//! cargo run -- serve &
//! cargo run -p confstorm-client --example counter -- 127.0.0.1:8848
//! ```

use confstorm_client::{ConfigClient, DEFAULT_GROUP, Error, Md5, Options, Publish};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let servers = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:8848".to_owned());
    let client = ConfigClient::new(Options::new(&servers)?)?;
    let mut watch = client.watch("counter", DEFAULT_GROUP).await?;

    loop {
        // No config has the md5 of "", so that one can only create it.
        let (count, md5): (u64, _) = match client.get("counter", DEFAULT_GROUP).await? {
            Some(config) => (config.content().trim().parse()?, config.md5()),
            None => (0, Md5::of("")),
        };
        let unless_changed = Publish { if_md5: Some(md5), ..Publish::default() };
        match client.publish_with("counter", DEFAULT_GROUP, &(count + 1).to_string(), unless_changed).await {
            Err(Error::Conflict) => println!("someone else was faster"),
            outcome => break outcome?,
        }
    }

    if let Some(config) = watch.changed().await? {
        println!("the server pushed {}", config.content());
    }
    Ok(())
}
