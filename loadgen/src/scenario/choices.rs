//! The fields that take one of a few words, in any letter case.

use confstorm_client::Profile;
use confstorm_document::closest;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

macro_rules! choice {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $word:literal,)+ }) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
        $(#[$meta])*
        pub enum $name {
            $($(#[$variant_meta])* #[serde(rename = $word)] $variant,)+
        }

        impl $name {
            pub fn word(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)+
                }
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                choose(&String::deserialize(deserializer)?, &[$(($word, Self::$variant),)+]).map_err(de::Error::custom)
            }
        }
    };
}

fn choose<T: Copy>(written: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let (word, words) =
        (written.trim().to_lowercase().replace('_', "-"), choices.iter().map(|(word, _)| *word));
    choices.iter().find(|(known, _)| *known == word).map(|(_, choice)| *choice).ok_or_else(|| {
        let hint =
            closest(&word, words.clone()).map_or_else(String::new, |near| format!("did you mean {near:?}? "));
        format!("{written:?} is not known here; {hint}write one of {}", words.collect::<Vec<_>>().join(", "))
    })
}

choice! {
    /// Whose messages and timers the clients imitate.
    #[derive(Default)]
    Sdk {
        #[default]
        Java = "java",
        Java1 = "java1",
        Java3 = "java3",
        Go = "go",
        Python = "python",
        Node = "node",
        Rust = "rust",
    }
}

impl Sdk {
    pub fn profile(self) -> Profile {
        match self {
            Self::Java => Profile::java(),
            Self::Java1 => Profile::java1(),
            Self::Java3 => Profile::java3(),
            Self::Go => Profile::go(),
            Self::Python => Profile::python(),
            Self::Node => Profile::node(),
            Self::Rust => Profile::rust(),
        }
    }
}

choice! {
    /// How a publisher or a reader calls.
    #[derive(Default)]
    Protocol {
        #[default]
        Grpc = "grpc",
        Http = "http",
    }
}

choice! {
    /// What a fault does.
    FaultKind {
        Kill = "kill",
        Restart = "restart",
        Pause = "pause",
        Partition = "partition",
        DatabaseDown = "database-down",
        Disconnect = "disconnect",
        Exec = "exec",
    }
}

choice! {
    /// Which calls a partition cuts: the node's calls to its peers are `out`, and theirs to it are `in`.
    #[derive(Default)]
    Direction {
        #[default]
        Both = "both",
        In = "in",
        Out = "out",
    }
}

choice! {
    /// What a step of a rollout does.
    Action {
        Publish = "publish",
        Beta = "beta",
        Promote = "promote",
        StopBeta = "stop-beta",
        Tag = "tag",
        Untag = "untag",
        Delete = "delete",
    }
}
