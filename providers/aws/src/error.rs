//! Sorts AWS's errors into the kinds that the core acts on.

use aws_sdk_ec2::config::http::HttpResponse;
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use gpuform_api::{Error, ErrorKind, Object, Progress, Result};

pub trait Classify<T> {
    fn classify(self) -> Result<T>;

    fn done(self) -> Result<Progress>;

    /// For a deletion, where something that is not there is a success.
    fn gone(self) -> Result<Progress>;
}

impl<T, E> Classify<T> for Result<T, SdkError<E, HttpResponse>>
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    fn classify(self) -> Result<T> {
        self.map_err(|error| match (&error, error.code()) {
            (SdkError::ServiceError(service), Some(code)) => {
                let message = error.message().unwrap_or_default();
                Error::new(
                    kind(code, message, service.raw().status().is_server_error()),
                    format!("{code}: {message}"),
                )
            }
            (SdkError::ConstructionFailure(_), _) => Error::from_chain(ErrorKind::Invalid, &error),
            _ => Error::from_chain(ErrorKind::Transient, &error),
        })
    }

    fn done(self) -> Result<Progress> {
        self.classify().map(|_| Progress::Done)
    }

    fn gone(self) -> Result<Progress> {
        match &self {
            Err(error)
                if is_not_found(
                    error.code().unwrap_or_default(),
                    error.message().unwrap_or_default(),
                ) =>
            {
                Ok(Progress::Done)
            }
            _ => self.done(),
        }
    }
}

/// Direct Connect has no code for this, only words.
fn is_not_found(code: &str, message: &str) -> bool {
    code.trim_end_matches("Exception").ends_with("NotFound")
        || matches!(code, "InvalidPlacementGroup.Unknown" | "Gateway.NotAttached")
        || (code == "DirectConnectClientException"
            && (message.contains("Could not find") || message.contains("does not exist")))
}

/// Only what gpuform has just made can be missing for lack of time, and `object` comes after all of
/// that. Anything else that is missing has been deleted by its owner, and will not come back.
pub fn unless_deleted(error: Error, object: &Object) -> Error {
    let is_ours = |kind: &str| object.after.iter().any(|id| id.kind == kind);
    let is_deleted = match error.message.split(':').next() {
        Some("InvalidVpcID.NotFound") => !is_ours("network"),
        Some("InvalidSubnetID.NotFound") => !is_ours("subnet"),
        Some("InvalidPlacementGroup.Unknown") => !is_ours("placement_group"),
        Some("InvalidCapacityReservationId.NotFound") => true,
        _ => false,
    };
    if is_deleted { Error { kind: ErrorKind::NotOffered, ..error } } else { error }
}

pub fn kind(code: &str, message: &str, is_server_fault: bool) -> ErrorKind {
    match code {
        "InsufficientInstanceCapacity"
        | "Server.InsufficientInstanceCapacity"
        | "InsufficientAddressCapacity"
        | "InsufficientReservedInstanceCapacity"
        | "InsufficientVolumeCapacity"
        | "UnfulfillableCapacity"
        | "ReservationCapacityExceeded"
        // A Block becomes active some minutes after its start.
        | "InvalidCapacityReservationState.PendingActivation"
        | "SpotMaxPriceTooLow"
        | "Server.SpotInstanceTermination"
        // The reason given for an instance whose host failed as it started.
        | "Server.InternalError"
        | "InsufficientFreeAddressesInSubnet" => ErrorKind::NoCapacity,
        "RequestLimitExceeded"
        | "RequestResourceCountExceeded"
        | "Throttling"
        | "ThrottlingException"
        | "TooManyRequestsException" => ErrorKind::Throttled,
        _ if code.ends_with("LimitExceeded")
            || matches!(
                code,
                "LimitExceededException"
                    | "ServiceQuotaExceededException"
                    | "MaxSpotInstanceCountExceeded"
            ) =>
        {
            ErrorKind::NoQuota
        }
        "Unsupported" | "NotAvailableInZone" | "VolumeTypeNotAvailableInZone" | "OptInRequired" => {
            ErrorKind::NotOffered
        }
        // This is how EC2 refuses to release an address that a NAT gateway still holds.
        "AuthFailure" if message.contains("access the specified resource") => ErrorKind::Throttled,
        // Unless the region is known to be enabled: see `Clients::with_known_regions`.
        "AuthFailure" => ErrorKind::NotOffered,
        "UnauthorizedOperation" if message.contains("service control policy") => {
            ErrorKind::NotOffered
        }
        "UnauthorizedOperation"
        | "AccessDenied"
        | "AccessDeniedException"
        | "AuthFailure.ServiceLinkedRoleCreationNotPermitted"
        | "PendingVerification"
        | "InvalidClientTokenId"
        | "ExpiredToken"
        | "RequestExpired"
        | "SignatureDoesNotMatch" => ErrorKind::Denied,
        "DependencyViolation"
        | "IncorrectState"
        | "ConflictException"
        | "InvalidStateTransition"
        | "IncorrectInstanceState"
        | "InvalidPlacementGroup.InUse"
        | "InvalidIPAddress.InUse" => ErrorKind::Throttled,
        "DirectConnectClientException"
            if message.contains("transitioning state") || message.contains("is in state") =>
        {
            ErrorKind::Throttled
        }
        "InvalidAMIID.NotFound" => ErrorKind::Invalid,
        // EC2 learns of a new instance profile some seconds after IAM has made it.
        "InvalidParameterValue" if message.contains("IAM Instance Profile") && message.contains("(gf-") => ErrorKind::Throttled,
        "SlowDown" | "OperationAborted" | "DeleteConflict" | "ConcurrentModification" | "FileSystemInUse" | "IncorrectFileSystemLifeCycleState" | "DataRepositoryTaskExecuting" => ErrorKind::Throttled,
        "InsufficientThroughputCapacity" => ErrorKind::NoCapacity,
        "TooManyBuckets" => ErrorKind::NoQuota,
        "UnsupportedAvailabilityZone" | "UnrecognizedClientException" => ErrorKind::NotOffered,
        "BadRequest" if message.contains("not available in this Availability Zone") || message.contains("not supported in") => ErrorKind::NotOffered,
        "EntityAlreadyExists" | "BucketAlreadyOwnedByYou" => ErrorKind::Transient,
        // Something just made may not have reached every part of EC2.
        _ if is_not_found(code, message) => ErrorKind::Throttled,
        // An earlier attempt has taken effect, and looking will show it.
        "InvalidSubnet.Conflict"
        | "RouteAlreadyExists"
        | "DuplicateTransitGatewayAttachment"
        | "Resource.AlreadyAssociated"
        | "DirectConnectServerException" => ErrorKind::Transient,
        _ if code.ends_with(".Duplicate") || is_server_fault => ErrorKind::Transient,
        _ => ErrorKind::Invalid,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_gpuform_makes_is_waited_for() {
        let spec = crate::spec::Spec::Instances(Default::default());
        let mut object = Object::new("aws", "us-east-1", "nodes", &spec);
        for (code, made) in [
            ("InvalidVpcID.NotFound", "network"),
            ("InvalidSubnetID.NotFound", "subnet"),
            ("InvalidPlacementGroup.Unknown", "placement_group"),
        ] {
            let error = Error::new(kind(code, "", false), format!("{code}: it does not exist"));
            assert_eq!(unless_deleted(error.clone(), &object).kind, ErrorKind::NotOffered);
            object.after.insert(gpuform_api::ObjectId::new("aws", "us-east-1", made, "ours"));
            assert_eq!(unless_deleted(error, &object).kind, ErrorKind::Throttled);
        }
    }

    #[test]
    fn a_shortage_that_is_sent_as_a_server_fault_still_fails_over() {
        for what in ["Instance", "Address", "ReservedInstance", "Volume"] {
            assert_eq!(
                kind(&format!("Insufficient{what}Capacity"), "", true),
                ErrorKind::NoCapacity
            );
        }
        assert_eq!(kind("Server.InternalError", "", false), ErrorKind::NoCapacity);
        assert_eq!(kind("Client.VolumeLimitExceeded", "", false), ErrorKind::NoQuota);
        assert_eq!(kind("InternalError", "", true), ErrorKind::Transient);
    }
}
