"""`Client.profiles`: stored automation profiles, and the default one."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from takeback.plan.v1 import profile_pb2, profile_pb2_grpc
from takeback_client.connection import ServiceConnection, or_new, paged


class Profiles:
    """Automation profiles, which say when a plan asks a person."""

    def __init__(self, connection: ServiceConnection) -> None:
        self._stub = partial(connection.stub, profile_pb2_grpc.ProfileServiceStub)

    def create(
        self, profile: profile_pb2.Profile, *, update: bool = False, request_id: str | None = None
    ) -> profile_pb2.Profile:
        request = profile_pb2.CreateProfileRequest(request_id=or_new(request_id), profile=profile, update=update)
        return self._stub().CreateProfile(request).profile

    def get(self, name: str) -> profile_pb2.Profile:
        return self._stub().GetProfile(profile_pb2.GetProfileRequest(name=name)).profile

    def list(self) -> Iterator[profile_pb2.Profile]:
        return paged(self._stub().ListProfiles, profile_pb2.ListProfilesRequest(), lambda page: page.profiles)

    def remove(self, name: str, *, request_id: str | None = None) -> None:
        self._stub().DeleteProfile(profile_pb2.DeleteProfileRequest(request_id=or_new(request_id), name=name))

    def default(self) -> str | None:
        return self._stub().ListProfiles(profile_pb2.ListProfilesRequest(page_size=1)).default_profile or None

    def set_default(self, name: str | None, *, request_id: str | None = None) -> str | None:
        """With None there is no default, and a plan that has no other profile asks at every gate."""
        request = profile_pb2.SetDefaultProfileRequest(request_id=or_new(request_id), name=name or "")
        return self._stub().SetDefaultProfile(request).name or None
