"""What `ula_plus` reads from frozen features: is there a shortcut, and who shares a cue?"""
