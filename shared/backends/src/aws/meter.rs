//! Counts the requests that this process sends to AWS, retries included.

use aws_sdk_s3::config::interceptors::BeforeTransmitInterceptorContextRef;
use aws_sdk_s3::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_s3::error::BoxError;
use lakesweep_core::report::Request;

#[derive(Debug)]
pub enum Meter {
    /// S3 prices a request by what it does.
    S3,
    Of(Request),
}

impl Intercept for Meter {
    fn name(&self) -> &'static str {
        "Meter"
    }

    fn read_before_transmit(
        &self,
        context: &BeforeTransmitInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let request = context.request();
        let kind = match (self, request.method()) {
            (Self::Of(kind), _) => *kind,
            (Self::S3, "PUT") => Request::S3Write,
            (Self::S3, "POST" | "DELETE") => Request::S3Delete,
            (Self::S3, _) if request.uri().contains("list-type=") => Request::S3List,
            (Self::S3, _) => Request::S3Read,
        };
        kind.count();
        Ok(())
    }
}
