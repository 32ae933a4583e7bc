//! Sorts EC2's error codes into the kinds that the host acts on.

use hostler_sdk::http::Response;
use hostler_sdk::{Error, ErrorKind};
use serde::Deserialize;

use crate::query;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Reply {
    errors: Errors,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Errors {
    error: Vec<Coded>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Coded {
    code: String,
    #[serde(default)]
    message: String,
}

pub fn sort(response: &Response) -> Error {
    let coded = query::parse::<Reply>(&response.body).ok();
    let Some(Coded { code, message }) = coded.and_then(|all| all.errors.error.into_iter().next())
    else {
        // Something between us and EC2 answered, and it may have passed the request on.
        return Error::uncertain(format!("EC2 answered HTTP {} with no code", response.status));
    };
    let mut error = response.error(format!("{code}: {message}"));
    error.kind = kind(&code).unwrap_or(error.kind);
    error
}

/// The code that `sort` put at the start of the message.
pub fn code(error: &Error) -> &str {
    error.message.split_once(':').map_or("", |(code, _)| code)
}

/// Codes come before the status: a lack of capacity is a 500, and throttling a 503.
pub fn kind(code: &str) -> Option<ErrorKind> {
    Some(match code {
        "RequestLimitExceeded"
        | "RequestResourceCountExceeded"
        | "Throttling"
        | "ThrottlingException"
        | "EC2ThrottledException" => ErrorKind::Throttled,
        "InternalError" | "InternalFailure" | "ServerInternal" | "ServiceUnavailable"
        | "Unavailable" => ErrorKind::Uncertain,
        "IncorrectState"
        | "IncorrectInstanceState"
        | "DependencyViolation"
        | "VolumeInUse"
        | "InvalidVolume.NotFound"
        | "InvalidInstanceID.NotFound"
        | "InvalidGroup.NotFound" => ErrorKind::NotReady,
        "InsufficientInstanceCapacity"
        | "InsufficientVolumeCapacity"
        | "InsufficientCapacity"
        | "InsufficientHostCapacity"
        | "InsufficientFreeAddressesInSubnet"
        | "Unsupported"
        | "UnfulfillableCapacity"
        | "SpotMaxPriceTooLow" => ErrorKind::NoCapacity,
        "AuthFailure"
        | "UnauthorizedOperation"
        | "InvalidClientTokenId"
        | "ExpiredToken"
        | "SignatureDoesNotMatch"
        | "RequestExpired"
        | "OptInRequired"
        | "PendingVerification"
        | "Blocked" => ErrorKind::Unauthorized,
        // These limit one request, so waiting would not help.
        "TagLimitExceeded"
        | "FilterLimitExceeded"
        | "SecurityGroupsPerInstanceLimitExceeded"
        | "SecurityGroupsPerInterfaceLimitExceeded" => ErrorKind::Invalid,
        "MaxSpotInstanceCountExceeded" => ErrorKind::Quota,
        _ if code.ends_with("LimitExceeded") => ErrorKind::Quota,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_that_end_alike_are_told_apart() {
        assert_eq!(kind("RequestLimitExceeded"), Some(ErrorKind::Throttled));
        assert_eq!(kind("VcpuLimitExceeded"), Some(ErrorKind::Quota));
        assert_eq!(kind("TagLimitExceeded"), Some(ErrorKind::Invalid));
        assert_eq!(kind("InvalidAMIID.NotFound"), None);
    }
}
