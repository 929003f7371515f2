"""What a broker does when it finds that its store has gone back in time.

A backup lacks all that came after it. So whoever it admits may have been revoked since, and whatever it has waiting may
have happened since. `evidence` finds out that there was a restore. `feature` then ends what was waiting,
and keeps everyone but the operator out until told otherwise.
"""
