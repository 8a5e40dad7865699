slicerMacroBuildScriptedModule(
  NAME RobustASM
  SCRIPTS RobustASM.py
  RESOURCES Resources/Icons/RobustASM.png Resources/Icons/Phantom.png Resources/UI/RobustASM.ui
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT RobustASM.py)
endif()
