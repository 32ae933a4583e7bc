//! Volumes on the EC2 lab and a real OpenStack.
