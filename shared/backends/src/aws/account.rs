//! AWS as another role, or in another region.

use aws_config::sts::AssumeRoleProvider;
use aws_config::{Region, SdkConfig};
use aws_credential_types::provider::SharedCredentialsProvider;
use lakesweep_core::policy::Account;

/// The role is assumed at the first request, and again before its keys expire.
pub async fn config_for(account: &Account) -> SdkConfig {
    let mut config = super::config().await.clone();
    if let Some(region) = &account.region {
        config = config.into_builder().region(Region::new(region.clone())).build();
    }
    let Some(role) = &account.role else { return config };
    let mut provider = AssumeRoleProvider::builder(role).session_name("lakesweep").configure(&config);
    if let Some(id) = &account.external_id {
        provider = provider.external_id(id);
    }
    config.into_builder().credentials_provider(SharedCredentialsProvider::new(provider.build().await)).build()
}
